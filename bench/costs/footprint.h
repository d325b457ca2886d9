#pragma once

// Measures the memory, descriptors and CPU time of a process, and whether they keep growing.

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "protocol/wire/fields.h"

namespace bulkhead::bench {

// What a process holds now, and what all its threads have used so far.
struct ProcessFootprint {
  static Result<ProcessFootprint> Of(pid_t pid);

  uint64_t resident_bytes = 0;
  uint64_t descriptors = 0;
  uint64_t cpu_ns = 0;
  uint64_t wake_ups = 0;  // Of the threads that are alive.
};

// Whether something that was sampled at even intervals keeps growing. Caches may fill in the first
// third, and logs rise and fall, so it compares the medians of the other two.
struct Trend {
  // There must be three samples. It is flat if it grew by no more than 5%, or than `slack`.
  static Trend Of(std::string name, std::vector<double> samples, double slack);

  std::string name;
  std::vector<double> thirds;  // The median of each third of the samples.
  double peak = 0;
  bool flat = false;
  std::vector<double> samples;

  BH_FIELDS(name, thirds, peak, flat, samples)
};

}  // namespace bulkhead::bench
