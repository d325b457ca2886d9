# What a command needs in order to ask providers about a topology.
bulkhead_library(broker_catalog
  SOURCES catalog.cc description.cc json.cc program.cc
  LINKS agentlink_wire broker_home bulkhead_topologies)

bulkhead_library(broker_boxes
  SOURCES account.cc box_enclosure.cc boxes.cc call.cc lease.cc order.cc
  LINKS broker_catalog broker_limits broker_sandbox
  PRIVATE_LINKS agentlink_manifest)
