#!/bin/bash
set -euo pipefail
findings=$AGENTLINK_OUT/Findings

# A script is known by its name or by its first line.
mapfile -d '' scripts < <(
  find . -name .git -prune -o -type f \( -name '*.sh' -print0 -o -exec awk \
    'FNR == 1 && /^#!.*[\/ ](ba|da|k)?sh( |$)/ { printf "%s%c", FILENAME, 0 } { nextfile }' {} + \)
)
if ((${#scripts[@]} == 0)); then
  echo "no shell scripts"
  exit
fi

# Exit code 1 means that it found something.
shellcheck --format=gcc --external-sources "${scripts[@]}" >"$findings" || (($? == 1))
echo "shellcheck findings: $(wc -l <"$findings"), files: ${#scripts[@]}"
