# What a command needs in order to ask providers about a topology.
bulkhead_library(sandboxes_catalog
  SOURCES catalog.cc description.cc messages.cc program.cc
  LINKS broker_home protocol_json)
bulkhead_library(sandboxes_providers LINKS sandboxes_catalog sandboxes_local)
