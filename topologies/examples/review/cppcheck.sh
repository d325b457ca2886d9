#!/bin/bash
set -euo pipefail
budget=45 # Seconds. A large tree gets a partial answer, which says so.
findings=$AGENTLINK_OUT/Findings

find . -type f -regextype egrep -regex '.*\.(c|cc|cpp|cxx)' -not -path '*/.git/*' >"$HOME/files"
count=$(wc -l <"$HOME/files")
if ((count == 0)); then
  echo "no C or C++ sources"
  exit
fi

# It is given no include paths, so what it cannot parse is no fault of the code's.
status=0
timeout "$budget" cppcheck --quiet -j "$(nproc)" --file-list="$HOME/files" --inline-suppr \
  --enable=warning,performance,portability --library=googletest --max-configs=1 \
  --suppress=unknownMacro --suppress=syntaxError --suppress=internalAstError \
  --template='{file}:{line}: {severity}: {message} [{id}]' 2>"$findings" || status=$?
sort -uV -o "$findings" "$findings"

case $status in
  0) echo "cppcheck findings: $(wc -l <"$findings"), files: $count" ;;
  124) echo "cppcheck findings: $(wc -l <"$findings"), stopped part way after $budget s" ;;
  *) exit "$status" ;;
esac
