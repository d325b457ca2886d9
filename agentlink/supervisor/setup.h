#pragma once

// Prepares the supervisor's process to start the agent.

#include "base/fd.h"
#include "base/result.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

// Seeds the workspace, and gives this process the folder and environment that the agent and every
// command inherit. AGENTLINK_ENDPOINT may lead through the descriptor returned, so keep it open.
Result<Fd> SetUp(const Start& start);

}  // namespace bulkhead::supervisor
