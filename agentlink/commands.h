#pragma once

#include "base/cli/command.h"

namespace bulkhead::cli {

// The `agentlink` program: the shared commands, and those that only an agent has.
// For a command that scripts call in loops, it leaves out most others, since listing them all takes
// a twentieth of that call.
Program AgentProgram(std::string_view wanted);

}  // namespace bulkhead::cli
