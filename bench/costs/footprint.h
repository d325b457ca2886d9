#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/result.h"

namespace bulkhead::bench {

// What a process holds now, and what all its threads have used so far.
struct ProcessFootprint {
  static Result<ProcessFootprint> Of(pid_t pid);

  uint64_t resident_bytes = 0;
  uint64_t descriptors = 0;
  uint64_t cpu_ns = 0;
  uint64_t wake_ups = 0;  // Of the threads that are alive.
};

}  // namespace bulkhead::bench
