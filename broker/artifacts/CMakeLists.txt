bulkhead_library(broker_artifacts LINKS broker_loop storage_blobs PRIVATE_LINKS spdlog::spdlog)
