bulkhead_library(sandboxes_relay_backend
  SOURCES relay_backend.cc
  LINKS broker_secrets sandboxes_backend)

# The two ends of the relay, which are parts of the `bulkhead` program.
bulkhead_library(sandboxes_external LINKS agentlink_channel PRIVATE_LINKS PkgConfig::zmq)
target_include_directories(sandboxes_external SYSTEM PRIVATE ${CPPZMQ_INCLUDE_DIR})
if(BULKHEAD_SANITIZERS)
  target_compile_definitions(sandboxes_external PRIVATE BULKHEAD_SANITIZED)
endif()
