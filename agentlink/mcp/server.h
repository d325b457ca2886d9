#pragma once

// The MCP server's loop: it reads requests from stdin, and runs each tool call on its own thread.

#include "agentlink/cli/shared.h"
#include "agentlink/mcp/tool.h"

namespace bulkhead::mcp {

// Serves until stdin ends, and returns the exit code. If a tool is still stuck then, the process
// exits instead.
int ServeStdio(const ToolSet& tool_set);

// The command `agentlink mcp`, which offers an agent's links to a model as MCP tools.
cli::Command AgentCommand(const cli::CommandCaller& caller);

}  // namespace bulkhead::mcp
