# The MCP server of both `agentlink mcp` and `bulkhead mcp`.
find_package(Threads REQUIRED)
bulkhead_library(agentlink_mcp
  LINKS agentlink_commands
  PRIVATE_LINKS nlohmann_json::nlohmann_json Threads::Threads)
