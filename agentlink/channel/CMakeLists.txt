# Apart, so that the static `agentlink` program links no libzmq.
bulkhead_library(agentlink_zmq
  SOURCES zmq_transport.cc
  LINKS agentlink_channel
  PRIVATE_LINKS PkgConfig::zmq)
bulkhead_library(agentlink_channel LINKS protocol_wire)
