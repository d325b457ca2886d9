#pragma once

// The command `agentlink mcp`, which offers an agent's links to a model as MCP tools.

#include "agentlink/cli/shared.h"

namespace bulkhead::mcp {

cli::Command AgentCommand(const cli::CommandCaller& caller);

}  // namespace bulkhead::mcp
