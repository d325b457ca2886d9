# A careless janitor harms nobody but itself. Start it with ./try.sh, which makes the host's folder.
lead: writer
agents:
  writer:
    run: agentlink serve -- sh writer.sh
    files: [writer.sh]
  janitor:
    run: agentlink serve -- sh janitor.sh
    files: [janitor.sh]

links:
  - writer -> janitor
