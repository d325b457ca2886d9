# What `agentlink` and `bulkhead` share.
bulkhead_library(agentlink_commands
  SOURCES artifacts.cc boards.cc browsing.cc child.cc command.cc completion.cc content.cc copying.cc help.cc
    json.cc json_outline.cc lock.cc manual.cc
    output.cc parser.cc program.cc receiving.cc replies.cc sending.cc shared.cc step.cc
  LINKS agentlink_artifact agentlink_channel
  PRIVATE_LINKS agentlink_supervisor CLI11::CLI11 nlohmann_json::nlohmann_json)

# A sanitizer cannot be linked statically, so scripts/test-sanitized brings a plain program.
if(BULKHEAD_SANITIZERS)
  add_custom_target(agentlink)
  return()
endif()

# Static, so that it runs in any sandbox.
file(GLOB serve_sources CONFIGURE_DEPENDS serve/*.cc)
add_executable(agentlink main.cc agent.cc ${serve_sources})
target_link_libraries(agentlink
  PRIVATE agentlink_commands agentlink_guest agentlink_mcp agentlink_supervisor)
target_link_options(agentlink PRIVATE -static)
foreach(symbol _ZNSt8ios_base4InitC1Ev _ZNSt8ios_base4InitD1Ev)  # See main.cc.
  target_link_options(agentlink PRIVATE LINKER:--wrap=${symbol})
endforeach()
