# What a command needs in order to ask providers about a topology.
bulkhead_library(sandboxes_catalog
  SOURCES catalog.cc description.cc json.cc program.cc
  LINKS broker_home protocol_wire)
bulkhead_library(sandboxes_providers LINKS sandboxes_catalog sandboxes_local)
