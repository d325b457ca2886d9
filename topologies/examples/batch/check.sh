#!/bin/sh
# Checks the attached file in the workspace, where it and check.log can be looked at afterwards.
set -eu
mkdir task
cp "$AGENTLINK_IN"/* task
for file in task/*; do
  case $file in
    *.py) python3 -m py_compile "$file" ;;
    *.json) python3 -m json.tool "$file" >/dev/null ;;
    *.sh) shellcheck --format=gcc "$file" ;;
    *) echo "there is a check only for .py, .json and .sh" && false ;;
  esac >check.log 2>&1 || { cat check.log >&2 && exit 1; }
done
