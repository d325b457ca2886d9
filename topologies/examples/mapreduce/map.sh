#!/bin/sh
# Counts the identifiers in the attached shard.
set -eu
export LC_ALL=C
shard=$(cat)
grep -aoE '[A-Za-z_][A-Za-z0-9_]*' "$AGENTLINK_IN/$shard" | sort | uniq -c >"$AGENTLINK_OUT/counts"

# Only one write to a new key succeeds, so just one worker is killed, with its answer unsent.
if agentlink board set chaos victim "$AGENTLINK_NAME" --if-version 0 >/dev/null 2>&1; then
  agentlink send operator "being killed while holding $shard"
  kill -KILL "$PPID"
  exit
fi
echo "counted $shard" >&2
