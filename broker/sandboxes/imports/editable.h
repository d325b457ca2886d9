#pragma once

// Makes a venv's editable installs work in an agent's copy of the workspace.

#include <filesystem>

#include "broker/sandboxes/imports/tools.h"

namespace bulkhead::imports {

// A venv records an editable install (`pip install -e .`) by its path on the host, which a sandbox
// lacks. This sets PYTHONPATH so that those within `workspace` are found in the agent's own copy.
void PointEditablesAtCopy(const std::filesystem::path& workspace, Tools& tools);

}  // namespace bulkhead::imports
