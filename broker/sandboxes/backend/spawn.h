#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/result.h"

namespace bulkhead::sandbox {

// Starts the program at argv[0] in a new session, with an empty environment, SIGTERM and SIGHUP
// blocked, and no descriptors but `fds`, renumbered from 0. It is safe in a process with threads.
Result<pid_t> SpawnDetached(const std::vector<std::string>& argv, const std::vector<int>& fds);

}  // namespace bulkhead::sandbox
