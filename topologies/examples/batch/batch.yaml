# Checks files, four at a time and each in a new sandbox. The volumes of failed checks are kept.
#   bulkhead up batch.yaml
#   ./submit.sh batch FILE...
agents:
  checker:
    run: agentlink serve -- sh check.sh
    files: [check.sh]
    fresh: true
    replicas: 4
    keep: failed
    message_timeout: 1m
