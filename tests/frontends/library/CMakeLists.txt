bulkhead_test(library_test LINKS frontends_team)
target_compile_definitions(library_test PRIVATE
  BULKHEAD_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_dependencies(library_test agentlink bulkhead bulkhead-broker)
