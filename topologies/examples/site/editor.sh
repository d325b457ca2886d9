#!/bin/sh -e
cat >text
for colleague in counter ranker; do
  echo "asking $colleague about: $(head -n 1 text | cut -d ' ' -f 1-5)" >&2
  agentlink ask "$colleague" - <text
done
