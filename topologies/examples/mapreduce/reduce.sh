#!/bin/sh
# Deals the attached text into shards, asks for each to be counted, and adds up the counts.
set -eu
export LC_ALL=C
mkdir "$AGENTLINK_MESSAGE"
cd "$AGENTLINK_MESSAGE"
grep -rIh --exclude-dir=.git '' "$AGENTLINK_IN" | split -d -n r/8 - shard-

for shard in shard-*; do
  agentlink ask shards "$shard" --attach "$shard" --detach
done >requests
xargs agentlink wait --json --into answers <requests >replies
echo "shards: $(wc -l <replies), tried again: $(grep -vc '"attempt":1[,}]' replies)" >&2

awk '{ count[$2] += $1 } END { for (word in count) print count[word], word }' answers/*/counts |
  sort -k1,1nr -k2 >"$AGENTLINK_OUT/counts.txt"
head "$AGENTLINK_OUT/counts.txt"
