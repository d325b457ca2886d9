#pragma once

#include "agentlink/cli/shared.h"

namespace bulkhead::mcp {

// `agentlink mcp`.
cli::Command AgentCommand(const cli::CommandCaller& caller);

}  // namespace bulkhead::mcp
