bulkhead_test(agentlink_client_test LINKS agentlink_client)
target_compile_definitions(agentlink_client_test PRIVATE
  BULKHEAD_PROGRAM="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/bulkhead")
add_dependencies(agentlink_client_test agentlink bulkhead bulkhead-broker)
