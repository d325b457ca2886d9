bulkhead_library(sandboxes_local
  LINKS agentlink_python sandboxes_cgroups sandboxes_link
  PRIVATE_LINKS PkgConfig::seccomp)
