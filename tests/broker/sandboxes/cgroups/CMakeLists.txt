bulkhead_test(cgroups_test LINKS broker_sandboxes)
target_compile_definitions(cgroups_test
  PRIVATE AGENTLINK_PROGRAM="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/agentlink")
add_dependencies(cgroups_test agentlink)
