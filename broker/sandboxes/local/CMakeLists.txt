bulkhead_library(sandboxes_local
  LINKS agentlink_python broker_loop sandboxes_backend
  PRIVATE_LINKS PkgConfig::seccomp)
