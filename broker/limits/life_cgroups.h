#pragma once

// Everything here blocks, and may run on any thread.

#include <optional>
#include <string>
#include <vector>

#include "broker/limits/controllers.h"
#include "broker/sandbox/ending.h"

namespace bulkhead::limits {

// The cgroups that a life starts in. Several may be the same one, and with v2 all are.
struct LifeCgroups {
  // Chooses them, and makes none.
  static Result<LifeCgroups> Place(Controllers& controllers, const topologies::Resources& limits,
                                   const std::string& name, pid_t warden);

  // Makes them, with the agent's limits, and moves the warden in.
  Result<void> Make(const topologies::Agent& agent, pid_t warden);
  Result<void> Remove() const;

  // kMemory or kProcesses, if the kernel has enforced that limit.
  std::optional<sandbox::Cause> Hit() const;
  std::optional<double> CpuSeconds() const;
  // Without the cached files that the kernel would drop first.
  std::optional<uint64_t> MemoryInUse() const;

  std::optional<Cgroup> memory;
  std::optional<Cgroup> cpu;
  std::optional<Cgroup> pids;
  std::optional<Cgroup> meter;  // Counts CPU time. A life can do without.

  BH_FIELDS(memory, cpu, pids, meter)
};

}  // namespace bulkhead::limits
