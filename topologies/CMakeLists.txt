bulkhead_library(bulkhead_topologies
  LINKS bulkhead_base
  PRIVATE_LINKS PkgConfig::yaml nlohmann_json::nlohmann_json)
