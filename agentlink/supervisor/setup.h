#pragma once

// Prepares the supervisor's process to start the agent, and brings the agent's `files` into its
// workspace, from inside the sandbox.

#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "protocol/link/frames.h"
#include "protocol/wire/fields.h"
#include "protocol/wire/values.h"

namespace bulkhead::supervisor {

// What must make way before a seed is copied into a workspace that has been worked in. Paths are
// from the top of the workspace.
struct SeedSteps {
  struct Move {
    wire::Bytes from;
    wire::Bytes to;

    BH_FIELDS(from, to)
  };

  // Returns the file in which a seed has its steps, if it has any.
  static fs::path FileOf(fs::path seed) { return seed += ".steps"; }

  std::vector<wire::Bytes> removals;
  std::vector<Move> moves;

  BH_FIELDS(removals, moves)
};

// Seeds the workspace, and gives this process the folder and environment that the agent and every
// command inherit. AGENTLINK_ENDPOINT may lead through the descriptor returned, so keep it open.
Result<Fd> SetUp(const Start& start);

}  // namespace bulkhead::supervisor
