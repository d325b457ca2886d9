#pragma once

// The cgroups of one life: writing its limits into them, and reading their counters. Everything
// here blocks, and may run on any thread.

#include <optional>
#include <string>
#include <vector>

#include "broker/sandboxes/backend/ending.h"
#include "broker/sandboxes/cgroups/pool.h"

namespace bulkhead::cgroups {

// The cgroups that a life starts in. Several may be the same one, and with v2 all are.
struct LifeCgroups {
  // Chooses the cgroups, and makes none: those that the agent's limits need, and those that the
  // default protection can have.
  static Result<LifeCgroups> Place(Pool& pool, const topologies::Agent& agent,
                                   const std::string& name);

  // Makes the cgroups, with the agent's limits, and returns their folders, each once.
  Result<std::vector<std::string>> Make(Pool& pool, const topologies::Agent& agent);
  Result<void> Remove(Pool& pool) const;

  // kMemory or kProcesses, if the kernel has enforced that limit.
  std::optional<sandbox::Cause> Hit() const;
  // Who has killed a process of the life for want of memory, whatever the limit.
  std::optional<std::string> OomKiller() const;
  std::optional<double> CpuSeconds() const;
  // Memory in use, without the cached files that the kernel would drop first.
  std::optional<uint64_t> MemoryInUse() const;

  std::optional<Cgroup> memory;
  std::optional<Cgroup> cpu;
  std::optional<Cgroup> pids;
  std::optional<Cgroup> meter;  // Counts CPU time. A life can do without.

  BH_FIELDS(memory, cpu, pids, meter)
};

}  // namespace bulkhead::cgroups
