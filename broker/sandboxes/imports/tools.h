#pragma once

// An agent's `tools`: installs of the host's that its sandbox sees, read-only.

#include <string>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "protocol/control/tools.h"

namespace bulkhead::imports {

// Each of `tools` is a program's name or an absolute path. This reads a few files and runs
// nothing. The caller checks `mounts` against $BULKHEAD_HOME, as for an agent's own `mounts`.
Result<Tools> FindTools(const std::vector<std::string>& tools, const Surroundings& surroundings);

// A venv records an editable install (`pip install -e .`) by its path on the host, which a sandbox
// lacks. This sets PYTHONPATH so that those within `workspace` are found in the agent's own copy.
void PointEditablesAtCopy(const fs::path& workspace, Tools& tools);

}  // namespace bulkhead::imports
