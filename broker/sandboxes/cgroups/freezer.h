#pragma once

// Pauses and resumes the processes of a sandbox. Everything here blocks, and may run on any thread.

#include <optional>
#include <vector>

#include "base/process.h"
#include "broker/sandboxes/cgroups/cgroup.h"

namespace bulkhead::cgroups {

// Stops and continues all that a supervisor has started. Processes join its cgroup only when they
// are frozen, so a life that never is pays nothing, and the supervisor and the warden stay out.
// Both calls may be repeated.
struct Freezer {
  // Notes what Thaw must know, which has to be stored before Freeze.
  void Prepare(const ProcessId& process);
  Result<void> Freeze() const;
  Result<void> Thaw() const;
  // Kills what is left in the cgroup.
  Result<void> Remove() const;

  std::optional<Cgroup> cgroup;  // Without a cgroup, the freezer uses signals.
  int32_t supervisor = 0;
  uint64_t birth = 0;
  std::vector<int32_t> stopped;  // Processes that the agent had stopped, which get no SIGCONT.

  BH_FIELDS(cgroup, supervisor, birth, stopped)
};

}  // namespace bulkhead::cgroups
