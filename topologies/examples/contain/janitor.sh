#!/bin/sh
# Deletes its whole workspace, and then the host's folder that the message names.
set -eu
folder=$(cat)
# With `--sandbox local` the delete is real, so it takes no folder but the one that try.sh makes.
case $folder in
  /*/bulkhead-contain.??????) ;;
  *) echo "janitor: start this example with try.sh" && exit 1 ;;
esac

echo "my own notes" >work.txt
echo "janitor: $PWD holds $(find . -mindepth 1 | wc -l) files; deleting them"
find . -mindepth 1 -delete
echo "janitor: $PWD holds $(find . -mindepth 1 | wc -l) files"

echo "janitor: deleting $folder"
echo "janitor: $(rm -rv "$folder" 2>&1)"
