# The team that each visitor gets. What an agent writes to stderr, the visitor sees.
timeout: 15m
agents:
  editor:
    run: agentlink serve --stream -- sh editor.sh
    files: [editor.sh]
  counter:
    run: agentlink serve -- sh -c 'echo counting >&2; echo "$(wc -w) words."'
  ranker:
    run: agentlink serve -- sh ranker.sh
    files: [ranker.sh]

links:
  - editor -> counter
  - editor -> ranker
