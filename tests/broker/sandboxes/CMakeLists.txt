bulkhead_test(sandboxes_test LINKS broker_sandboxes)
target_compile_definitions(sandboxes_test
  PRIVATE AGENTLINK_PROGRAM="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/agentlink")
add_dependencies(sandboxes_test agentlink)
