#!/bin/sh
# Writes a small home with the programs on PATH, as the sample of the format that they store.
# Usage: tests/formats/make.sh N.tar.gz. A sample is never written again once it is released.
set -eu
archive=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export BULKHEAD_HOME="$scratch/home"

cat >stored.yaml <<'END'
agents:
  a: {attempts: 1, run: "echo hello from the past; exec sleep infinity"}
queues: [jobs]
boards: [plan]
links: [jobs -> a -> plan]
END
mkdir -p tree/bin
echo tool >tree/bin/tool
chmod +x tree/bin/tool
in_a() { bulkhead exec stored a -- "$@"; }

bulkhead up stored.yaml
request=$(bulkhead ask stored a question --detach)
in_a sh -ec "agentlink recv; agentlink reply $request answer"
poison=$(bulkhead send stored a poison)
in_a sh -ec "agentlink recv --hold; agentlink nack $poison"
bulkhead send stored a held --attach tree
in_a sh -ec 'agentlink recv --hold; echo kept >notes; agentlink board set plan step two'
in_a agentlink send operator keyed --key once
bulkhead send stored a queued
bulkhead send stored jobs job
bulkhead shutdown
tar -C home --exclude='broker.log' --exclude='*.lock' --exclude=RESERVE --owner=0 --group=0 \
  --numeric-owner -czf "$archive" .
