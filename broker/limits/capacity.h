#pragma once

// Everything here blocks, and may run on any thread.

#include <cstdint>
#include <optional>
#include <string_view>

#include "broker/limits/hierarchies.h"

namespace bulkhead::limits {

// What the broker and its sandboxes can have: the machine's, or less if the broker is limited. The
// default protection divides it.
struct Capacity {
  static Capacity Measure(const Hierarchies& hierarchies);

  // For all sandboxes together. The rest is left to the host and the broker.
  uint64_t shared_memory() const;
  uint64_t shared_processes() const;
  uint64_t processes_of_a_life() const;

  uint64_t memory = 0;
  uint64_t processes = 0;  // With threads.
};

// A line of /proc/meminfo, such as "MemTotal", in bytes.
uint64_t MemoryInfo(std::string_view key);

// The memory of a cgroup's processes and tmpfs files, which only a kill or swap can free.
std::optional<uint64_t> MemoryHeldIn(const Cgroup& cgroup);
std::optional<uint64_t> MemoryLimitOf(const Cgroup& cgroup);

}  // namespace bulkhead::limits
