# Counts the identifiers in a source tree. One worker is killed midway, and the total is still exact.
#   bulkhead run mapreduce.yaml --attach FOLDER --gitignore
lead: reducer
agents:
  reducer:
    run: agentlink serve -- sh reduce.sh
    files: [reduce.sh]
  mapper:
    run: agentlink serve -- sh map.sh
    files: [map.sh]
    replicas: 3
queues: [shards]
boards: [chaos]

links:
  - reducer -> shards -> mapper
  - mapper -> chaos
