bulkhead_library(broker_artifacts LINKS agentlink_wire broker_loop
  PRIVATE_LINKS storage_blobs spdlog::spdlog)
