#pragma once

#include "agentlink/cli/command.h"

namespace bulkhead::cli {

// The `agentlink` program: the shared commands, and those that only an agent has.
Program AgentProgram();

}  // namespace bulkhead::cli
