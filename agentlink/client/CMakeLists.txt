# Three libraries, so that the static `agentlink` program links no libzmq.
bulkhead_library(agentlink_channel
  SOURCES channel.cc direct_transport.cc transport.cc
  LINKS agentlink_wire)
bulkhead_library(agentlink_zmq
  SOURCES zmq_transport.cc
  LINKS agentlink_channel
  PRIVATE_LINKS PkgConfig::zmq)
bulkhead_library(agentlink_client
  SOURCES client.cc
  LINKS agentlink_artifact agentlink_zmq)
