bulkhead_library(broker_sandbox
  LINKS agentlink_supervisor broker_loop
  PRIVATE_LINKS agentlink_manifest bulkhead_topologies PkgConfig::seccomp)
