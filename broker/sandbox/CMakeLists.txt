bulkhead_library(broker_sandbox
  LINKS agentlink_supervisor broker_loop
  PRIVATE_LINKS agentlink_manifest agentlink_python bulkhead_topologies PkgConfig::seccomp)
