#pragma once

// An agent's `tools`: installs of the host's that its sandbox sees, read-only.

#include <string>
#include <vector>

#include "base/result.h"
#include "protocol/control/tools.h"

namespace bulkhead::imports {

// Each of `tools` is a program's name or an absolute path. This reads a few files and runs
// nothing. The caller checks `mounts` against $BULKHEAD_HOME, as for an agent's own `mounts`.
Result<Tools> FindTools(const std::vector<std::string>& tools, const Surroundings& surroundings);

}  // namespace bulkhead::imports
