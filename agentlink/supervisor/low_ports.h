#pragma once

// Nothing in a sandbox has the capability to listen on a port below 1024, so its network namespace
// is set to ask for none. Only a process outside can do that.

#include "base/result.h"

namespace bulkhead::supervisor {

// For bubblewrap's --info-fd and --block-fd.
inline constexpr int kInfoFd = 4;
inline constexpr int kBlockFd = 5;

// Opens those two descriptors, which must be the lowest that are free, and leaves a child that does
// the rest once bubblewrap has started. Where the host refuses, the low ports stay closed.
Result<void> OpenLowPorts();

}  // namespace bulkhead::supervisor
