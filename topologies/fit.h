#pragma once

// What an agent's kind of sandbox cannot do for it. Reading a topology does not tell, since
// --sandbox may replace the kind, and since it depends on `state`, which is $BULKHEAD_HOME, or
// empty if there is none.

#include <filesystem>

#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::topologies {

Result<void> CheckFit(const Agent& agent, const std::filesystem::path& state);

// For a path that `tools` shows at the same place inside.
Result<void> CheckToolPath(const std::filesystem::path& path, const std::filesystem::path& state);

// For the absolute `to` of a mount.
Result<void> CheckMountTarget(const std::filesystem::path& to);

}  // namespace bulkhead::topologies
