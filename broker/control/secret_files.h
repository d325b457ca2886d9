#pragma once

// Keeps `up` from showing a sandbox the files that the session's secrets came from.

#include <filesystem>
#include <vector>

#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::control {

// Fails if a `workspace`, `files` or `mounts` would show a sandbox one of `files`, which the
// session's secrets were read from. It may list a whole workspace, so call it off the loop.
Result<void> CheckSecretFiles(const topologies::Topology& topology,
                              const std::vector<std::filesystem::path>& files,
                              const std::filesystem::path& home);

}  // namespace bulkhead::control
