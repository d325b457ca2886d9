#!/bin/sh
# One turn of Claude Code, Codex or Gemini CLI, for `agentlink serve`. The message becomes its
# prompt, its last words become the answer, and its commits are attached as a git bundle.
#
# The sandbox is the boundary, so each program's own approvals and sandbox are turned off. So are
# its web tools, which the service would refuse. Its conversation is in $HOME, which lasts as long
# as the session does, so the program is told not to delete old ones.
set -eu

program=$1
started=$HOME/.team-started
longest_body=10000

roles() {
  printf 'You are %s.\n\n' "$AGENTLINK_NAME"
  cat team-roles.md
}

run_claude() {
  # Without alwaysLoad, a turn may begin before the tools are there.
  server='{"command": "agentlink", "args": ["mcp"], "alwaysLoad": true}'
  [ ! -e "$started" ] || set -- --continue
  IS_SANDBOX=1 CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 \
    claude --print "$@" ${TEAM_MODEL:+--model "$TEAM_MODEL"} --dangerously-skip-permissions \
    --append-system-prompt "$(roles)" --disallowedTools WebSearch WebFetch \
    --settings '{"cleanupPeriodDays": 36500}' \
    --mcp-config "{\"mcpServers\": {\"agentlink\": $server}}"
}

run_codex() {
  mkdir -p "$HOME/.codex"
  roles >"$HOME/.codex/AGENTS.md"
  cat >"$HOME/.codex/config.toml" <<END
approval_policy = "never"
sandbox_mode = "danger-full-access"
web_search = "disabled"
model_provider = "bulkhead"

[model_providers.bulkhead]
name = "Bulkhead"
base_url = "$MODEL_URL"
env_key = "OPENAI_API_KEY"

[mcp_servers.agentlink]
command = "agentlink"
args = ["mcp"]
env_vars = ["AGENTLINK_ENDPOINT", "AGENTLINK_MESSAGE", "AGENTLINK_DEFER"]
default_tools_approval_mode = "approve"
required = true
END
  [ ! -e "$started" ] || set -- resume --last
  codex exec "$@" ${TEAM_MODEL:+--model "$TEAM_MODEL"} -
}

run_gemini() {
  mkdir -p "$HOME/.gemini/policies"
  roles >"$HOME/.gemini/GEMINI.md"
  cat >"$HOME/.gemini/policies/team.toml" <<END
[[rule]]
toolName = ["google_web_search", "web_fetch"]
decision = "deny"
priority = 999
END
  cat >"$HOME/.gemini/settings.json" <<END
{
  "general": {"sessionRetention": {"enabled": false}},
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "privacy": {"usageStatisticsEnabled": false},
  "mcpServers": {"agentlink": {"command": "agentlink", "args": ["mcp"], "trust": true}}
}
END
  [ ! -e "$started" ] || set -- --resume latest
  GEMINI_CLI_TRUST_WORKSPACE=true \
    gemini "$@" ${TEAM_MODEL:+--model "$TEAM_MODEL"} --approval-mode yolo --prompt ''
}

# Marks where the team's work starts, and keeps files that were never tracked out of its commits.
mark_base() {
  if ! git rev-parse --quiet --verify HEAD >/dev/null 2>&1; then
    echo "the workspace is not a git repository with a commit; use --param repository=PATH" >&2
    exit 1
  fi
  mkdir -p .git/info
  git -c core.quotePath=false ls-files --others --exclude-standard --directory |
    sed 's/[][*?\\]/\\&/g; s|^|/|' >>.git/info/exclude
  git tag --force team-base >/dev/null
  # With one author and date, every member makes the very same commit of these.
  date=$(git log -1 --format=%cI)
  git diff --quiet HEAD ||
    GIT_AUTHOR_NAME=team GIT_AUTHOR_EMAIL=team@localhost GIT_AUTHOR_DATE=$date \
      GIT_COMMITTER_NAME=team GIT_COMMITTER_EMAIL=team@localhost GIT_COMMITTER_DATE=$date \
      git commit --quiet --all --message 'Edits that were not committed when the team started'
  touch "$HOME/.team-based"
}

write_prompt() {
  # `serve` removes its folders after this turn, and a later one may need them.
  mkdir -p "$HOME/mail"
  kept=$(mktemp -d "$HOME/mail/XXXXXX")
  cat >"$kept/body"
  if [ -n "$AGENTLINK_REPLY_TO" ]; then
    echo "$AGENTLINK_FROM replies to your request $AGENTLINK_REPLY_TO."
  else
    echo "$AGENTLINK_FROM sends you $AGENTLINK_MESSAGE."
  fi
  [ -z "$AGENTLINK_ERROR" ] || printf 'The work failed: %s\n' "$AGENTLINK_ERROR"
  cp -a "$AGENTLINK_IN" "$kept/attachments"
  find "$kept/attachments" -mindepth 1 -maxdepth 1 | head -n 20 | sed 's/^/Attached: /'
  if [ "$(wc -c <"$kept/body")" -gt $longest_body ]; then
    echo "It is long. This is its start, and all of it is in $kept/body."
  fi
  echo
  head -c $longest_body "$kept/body" | iconv -c -f UTF-8 -t UTF-8 2>/dev/null || true
}

# A bundle holds commits and nothing else. A .git folder could carry hooks and settings.
attach_commits() {
  if [ ! -e .git/MERGE_HEAD ] && [ -n "$(git status --porcelain)" ]; then
    git add --all
    git commit --quiet --no-verify --message "Work of $AGENTLINK_NAME on $AGENTLINK_MESSAGE"
  fi
  [ -z "$(git rev-list team-base..HEAD)" ] ||
    git bundle create --quiet "$AGENTLINK_OUT/work.bundle" team-base..HEAD
}

[ -e "$HOME/.team-based" ] || mark_base
write_prompt >"$HOME/.team-prompt"
"run_$program" <"$HOME/.team-prompt"
touch "$started"
attach_commits >&2
