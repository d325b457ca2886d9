# The MCP server of both `agentlink mcp` and `bulkhead mcp`.
bulkhead_library(agentlink_mcp LINKS agentlink_cli PRIVATE_LINKS nlohmann_json::nlohmann_json)
