#!/bin/bash
# Like every analyst: a one-line summary on stdout, and the details as files in $AGENTLINK_OUT.
set -euo pipefail

# "path:lines" for each text file. grep exits 1 when there is none.
sizes=$(grep -rIc --exclude-dir=.git '' . | awk -F: '$NF > 0') || (($? == 1))
if [[ -z $sizes ]]; then
  echo "no text files"
  exit
fi

awk -F: '{ lines = $NF; sub(/:[0-9]+$/, ""); printf "%8d  %s\n", lines, substr($0, 3) }' \
  <<<"$sizes" | sort -rn | sed -n 1,10p >"$AGENTLINK_OUT/Longest files, in lines"
awk -F: '{ total += $NF } END { printf "%d lines in %d text files\n", total, NR }' <<<"$sizes"
