bulkhead_library(broker_snapshots
  LINKS broker_host
  PRIVATE_LINKS agentlink_artifact broker_imports LibArchive::LibArchive)
