bulkhead_library(broker_external
  LINKS agentlink_channel
  PRIVATE_LINKS PkgConfig::zmq)
target_include_directories(broker_external SYSTEM PRIVATE ${CPPZMQ_INCLUDE_DIR})
if(BULKHEAD_SANITIZERS)
  target_compile_definitions(broker_external PRIVATE BULKHEAD_SANITIZED)
endif()
