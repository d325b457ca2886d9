#pragma once

// Lets a sandbox listen on ports below 1024. Nothing inside has the capability for that, so its
// network namespace is set to ask for none, which only a process outside can do.

#include "base/result.h"

namespace bulkhead::supervisor {

// For bubblewrap's --info-fd and --block-fd.
inline constexpr int kInfoFd = 4;
inline constexpr int kBlockFd = 5;

// Opens kInfoFd and kBlockFd, which must be the lowest free descriptors, and leaves a child that
// does the rest once bubblewrap has started. If the host refuses, the low ports stay closed.
Result<void> OpenLowPorts();

}  // namespace bulkhead::supervisor
