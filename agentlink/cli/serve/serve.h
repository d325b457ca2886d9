#pragma once

#include "agentlink/cli/shared.h"

namespace bulkhead::cli {

// `agentlink serve`, which turns any program into an agent.
Command ServeCommand(const CommandCaller& caller);

}  // namespace bulkhead::cli
