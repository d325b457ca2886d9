#!/bin/sh
# Runs the attached project's tests, and sends the coder one failure at a time.
set -eu
if [ ! -d .git ]; then
  git init --quiet --initial-branch=main
  git add --all
  git commit --quiet --message "Import the project"
fi

round=0
until results=$(python3 -m unittest 2>&1); do
  failing=$(echo "$results" | sed -En 's/^(FAIL|ERROR): ([^ ]+).*/\2/p' | head -n 1)
  if [ -z "$failing" ] || [ $((round += 1)) -gt 10 ]; then
    echo "giving up: $results"
    exit 1
  fi
  echo "round $round: $failing fails" >&2
  answer=$(mktemp -d)
  agentlink ask coder "$failing" --attach "$PWD" --into "$answer" >&2
  git pull --quiet --ff-only "$answer/repository"
done

git clone --quiet . "$AGENTLINK_OUT/repository"
git -C "$AGENTLINK_OUT/repository" remote remove origin
echo "The tests pass."
git log --format='%an: %s' -n $((round + 1))
