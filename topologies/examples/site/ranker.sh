#!/bin/sh -e
echo ranking >&2
echo "The commonest:"
tr -cs '[:alnum:]' '\n' | tr '[:upper:]' '[:lower:]' | grep . | sort | uniq -c | sort -k1,1nr -k2 | head -n 3
