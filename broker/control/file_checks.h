#pragma once

// What `up` checks about the host's files that agents get: that none shows them a secret, and
// whether both the host and an agent have changed one.

#include <string>
#include <vector>

#include "base/path.h"
#include "broker/sessions/hosted_session.h"

namespace bulkhead::control {

// Fails if a `workspace`, `files` or `mounts` would show a sandbox one of `files`, which the
// session's secrets were read from. It may list a whole workspace, so call it off the loop.
Result<void> CheckSecretFiles(const topologies::Topology& topology,
                              const std::vector<fs::path>& files, const fs::path& home);

// Gives a warning for each conflict met since the last call, and each that awaits an agent's start.
// The session must be loaded.
Task<std::vector<std::string>> FindFileConflicts(Loop& loop, sessions::HostedSession& session);

}  // namespace bulkhead::control
