#!/bin/sh
# Does some work, passes the message on to the janitor, and then looks at its work again.
set -eu
echo "a day's work" >work.txt
agentlink ask janitor -
work=$(cat work.txt)
echo "writer: $PWD/work.txt still says: $work"
