#!/bin/bash
# Usage: submit.sh SESSION FILE...
# A task's key is its file's name and content, so submitting again checks only what has changed.
set -euo pipefail
session=${1:?usage: submit.sh SESSION FILE...}
shift

ids=()
for file in "$@"; do
  key=$({ echo "$file" && cat -- "$file"; } | sha256sum)
  ids+=("$(bulkhead ask "$session" checker --attach "$file" --key "${key%% *}" --detach)")
done

status=0
for id in "${ids[@]}"; do
  if bulkhead wait "$session" "$id" >/dev/null; then
    echo "ok      $id  $1"
  else
    echo "FAILED  $id  $1"
    echo "  see why: bulkhead exec $session --message $id -- cat check.log" >&2
    status=1
  fi
  shift
done
exit "$status"
