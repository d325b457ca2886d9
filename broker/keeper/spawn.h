#pragma once

// Starts the keeper and the broker, which must carry nothing over from the command that needs them.

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "base/spawn.h"
#include "broker/home/home.h"

namespace bulkhead::client {

// Starts a program in a session of its own, with nothing of this process but a few well-known
// variables: no working folder, signal state or descriptor. Its standard `streams` are those given,
// and /dev/null for kDevNull. Safe in a process with threads.
Result<pid_t> SpawnApart(const Home& home, const std::filesystem::path& program,
                         std::vector<std::string> argv, const std::array<int, 3>& streams);

}  // namespace bulkhead::client
