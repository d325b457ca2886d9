add_subdirectory(channel)
add_subdirectory(artifact)
add_subdirectory(client)
add_subdirectory(python)
add_subdirectory(supervisor)
add_subdirectory(guest)
add_subdirectory(cli)
add_subdirectory(mcp)

# A sanitizer cannot be linked statically, so scripts/test-sanitized brings a plain program.
if(BULKHEAD_SANITIZERS)
  add_custom_target(agentlink)
  return()
endif()

# Static, so that it runs in any sandbox.
add_executable(agentlink main.cc)
target_link_libraries(agentlink
  PRIVATE agentlink_serve agentlink_guest agentlink_mcp agentlink_supervisor)
target_link_options(agentlink PRIVATE -static)
