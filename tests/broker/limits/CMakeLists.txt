bulkhead_test(broker_limits_test LINKS broker_limits)
target_compile_definitions(broker_limits_test
  PRIVATE AGENTLINK_PROGRAM="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/agentlink")
add_dependencies(broker_limits_test agentlink)
