#pragma once

// Brings an agent's `files` into its workspace, from inside the sandbox.

#include <filesystem>
#include <vector>

#include "base/result.h"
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
  static std::filesystem::path FileOf(std::filesystem::path seed) { return seed += ".steps"; }

  std::vector<wire::Bytes> removals;
  std::vector<Move> moves;

  BH_FIELDS(removals, moves)
};

// Takes the seed's steps, and copies it. Whatever is then in the workspace under the same name is
// replaced, never written through. Folders are merged.
Result<void> CopySeed(const std::filesystem::path& seed, const std::filesystem::path& workspace);

}  // namespace bulkhead::supervisor
