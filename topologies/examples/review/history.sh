#!/bin/bash
set -euo pipefail
recent=2000

if [[ ! -d .git ]] || ! git rev-parse --verify --quiet HEAD >/dev/null; then
  echo "no git history"
  exit
fi

git -c core.quotePath=false log -n "$recent" --no-renames --format= --name-only |
  sort | uniq -c | sort -rn | sed -n 1,10p >"$AGENTLINK_OUT/Most changed files, lately"
git log -n 5 --format='%h %as %s' >"$AGENTLINK_OUT/Latest commits"
echo "commits: $(git rev-list --count HEAD), authors: $(git shortlog -s HEAD | wc -l)," \
  "last change: $(git log -1 --format=%as)"
