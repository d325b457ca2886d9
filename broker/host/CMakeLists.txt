bulkhead_library(broker_host
  LINKS broker_core broker_gate broker_sandbox broker_artifacts broker_home
  PRIVATE_LINKS spdlog::spdlog)
