#pragma once

#include "base/cli/command.h"
#include "protocol/control/inside_calls.h"

namespace bulkhead::cli {

// Runs `call` in the sandbox that AGENT or --message names, joined to this process's standard
// streams, and gives its exit code.
Result<int> Relay(const Arguments& arguments, control::Exec call);

// SESSION, AGENT and --message, and then `more`.
std::vector<Parameter> RelayParameters(std::initializer_list<Parameter> more);

}  // namespace bulkhead::cli
