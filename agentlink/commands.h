#pragma once

// The commands of the `agentlink` program: those that it shares with `bulkhead`, and those that
// only an agent has.

#include "base/cli/command.h"

namespace bulkhead::cli {

// `wanted` is the command that the user typed. If it is one that scripts call in loops, most other
// commands are left out, since listing them all takes a twentieth of such a call.
Program AgentProgram(std::string_view wanted);

}  // namespace bulkhead::cli
