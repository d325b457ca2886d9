#pragma once

// How a warden gets into its life's cgroups. Moving another process makes the kernel wait for every
// CPU, which takes about 10 ms. A thread that moves itself under cgroups v1, and a process that is
// born in its cgroup under v2, do not wait.

#include <string>
#include <vector>

#include "base/result.h"

namespace bulkhead::supervisor {

// Returns in a process that is in each of the `cgroups` folders, and has sent its pid_t on
// `report`. That is the caller, or a copy with the same parent, in which case the caller has
// exited. The process must have one thread.
Result<void> JoinCgroups(const std::vector<std::string>& cgroups, int report);

}  // namespace bulkhead::supervisor
