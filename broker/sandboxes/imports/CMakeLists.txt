# Apart, since the `bulkhead` program links it too.
bulkhead_library(sandboxes_tools
  SOURCES paths.cc shims.cc tools.cc
  LINKS protocol_wire)
bulkhead_library(sandboxes_imports
  LINKS agentlink_artifact sandboxes_tools bulkhead_topologies
  PRIVATE_LINKS LibArchive::LibArchive)
