#pragma once

// Checks that an agent's kind of sandbox can give it its mounts and tools. This is apart from
// reading the topology, since --sandbox may replace the kind, and since the answer depends on
// `state`, which is $BULKHEAD_HOME, or empty if there is none.

#include "base/path.h"
#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::topologies {

Result<void> CheckFit(const Agent& agent, const fs::path& state);

// Checks a host path that `tools` shows at the same place inside the sandbox.
Result<void> CheckToolPath(const fs::path& path, const fs::path& state);

// Checks that the absolute `to` of a mount hides nothing that the sandbox needs.
Result<void> CheckMountTarget(const fs::path& to);

}  // namespace bulkhead::topologies
