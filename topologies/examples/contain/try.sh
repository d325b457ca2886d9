#!/bin/sh
# Makes a scratch folder on the host, sets the janitor on it, and shows what is left.
# Options go to `bulkhead run`.
set -eu
folder=$(mktemp -d --tmpdir bulkhead-contain.XXXXXX)
trap 'rm -rf "$folder"' EXIT
echo "precious" >"$folder/data.txt"

bulkhead run "$(dirname "$0")/contain.yaml" "$folder" "$@"

data=$(cat "$folder/data.txt")
echo "host: $folder/data.txt still says: $data"
