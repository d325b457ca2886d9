bulkhead_library(broker_egress
  LINKS broker_loop topologies agentlink_wire
  PRIVATE_LINKS OpenSSL::SSL)
