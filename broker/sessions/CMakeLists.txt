bulkhead_library(broker_sessions
  LINKS broker_artifacts broker_core broker_gate broker_secrets sandboxes_backend
    sandboxes_templates
  PRIVATE_LINKS spdlog::spdlog)
add_subdirectory(snapshots)
