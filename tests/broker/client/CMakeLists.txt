bulkhead_test(broker_client_test LINKS bulkhead_team)
target_compile_definitions(broker_client_test PRIVATE
  BULKHEAD_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_dependencies(broker_client_test agentlink bulkhead bulkhead-broker)
