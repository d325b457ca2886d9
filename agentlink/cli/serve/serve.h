#pragma once

// `agentlink serve`, which turns any program into an agent.

#include "agentlink/cli/shared.h"

namespace bulkhead::cli {

Command ServeCommand(const CommandCaller& caller);

}  // namespace bulkhead::cli
