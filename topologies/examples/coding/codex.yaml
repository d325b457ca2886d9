# A planner, two coders and a reviewer, each Codex in a sandbox with its own copy of a git
# repository. None of them has your key. The result comes back as work.bundle.
#   OPENAI_API_KEY=... bulkhead run FILE 'Add a --quiet flag'
#   git fetch work.bundle HEAD:from-team

lead: planner
budget: {tokens: 50000000}   # cached input counts too; `bulkhead budget` shows and raises it
params:
  repository: .   # from this file's folder; set with --param repository=PATH
  model: ""       # by default, the program's own choice

defaults:
  run: agentlink serve -- sh team-turn.sh codex
  files: [team-turn.sh, team-roles.md]
  workspace: {param: repository}
  tools: [codex]   # add what your project is built with, such as cargo or ./.venv
  env: {TEAM_MODEL: {param: model}}
  restart: on-failure

agents:
  planner: {description: "Splits a task, merges the parts and has them reviewed"}
  coder: {description: Carries out one part and returns its commits, replicas: 2}
  reviewer: {description: Judges the commits in an attached git bundle}

services:
  model:
    url: https://api.openai.com/v1
    url_env: MODEL_URL
    key_env: OPENAI_API_KEY   # in the sandboxes, a placeholder
    headers: {authorization: {secret: OPENAI_API_KEY, prefix: "Bearer "}}
    meter: openai   # counts tokens, and refuses the provider's web tools

links:
  - planner -> coder -> model
  - planner -> reviewer -> model
  - planner -> model
