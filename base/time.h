#pragma once

// The types for lengths and moments of time.

#include <chrono>

namespace bulkhead {

using Duration = std::chrono::milliseconds;

// Wall-clock time, since deadlines are stored and outlast the broker.
using Instant = std::chrono::time_point<std::chrono::system_clock, Duration>;

inline Instant Now() {
  return std::chrono::time_point_cast<Duration>(std::chrono::system_clock::now());
}

}  // namespace bulkhead
