#pragma once

// Everything here blocks, and may run on any thread.

#include <cstdint>
#include <optional>

#include "broker/sandboxes/cgroups/hierarchies.h"

namespace bulkhead::cgroups {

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

struct HostMemory {
  uint64_t total = 0;
  uint64_t free_swap = 0;
  std::optional<uint64_t> available;  // Nothing while it cannot be read, as with no descriptors.
};

HostMemory MeasureHostMemory();

// The memory of a cgroup's processes and tmpfs files, which only a kill or swap can free.
std::optional<uint64_t> MemoryHeldIn(const Cgroup& cgroup);
std::optional<uint64_t> MemoryLimitOf(const Cgroup& cgroup);

}  // namespace bulkhead::cgroups
