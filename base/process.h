#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "base/fd.h"

namespace bulkhead {

// Names one process for good, though its pid may be used again, in this boot or a later one.
struct ProcessId {
  int32_t pid = 0;
  uint64_t birth = 0;  // A digest of the boot and the start time.

  bool operator==(const ProcessId&) const = default;
};

// Nothing when there is no such process.
std::optional<ProcessId> IdentifyProcess(pid_t pid);

// A pidfd, which is readable once the process has ended. Empty when it is already gone.
Fd OpenProcess(const ProcessId& process);

}  // namespace bulkhead
