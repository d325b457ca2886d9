bulkhead_test(broker_sandbox_test LINKS broker_sandbox)
target_compile_definitions(broker_sandbox_test
  PRIVATE AGENTLINK_PROGRAM="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/agentlink")
add_dependencies(broker_sandbox_test agentlink)
