#pragma once

// The systemd scope that a broker moves into when its own cgroup is not delegated to it. The broker
// goes in, and not each life into one of its own, since systemd removes a scope with its last
// process, and with it the counters that say how that ended. Everything here blocks.

#include <optional>
#include <string>

#include "broker/sandboxes/cgroups/hierarchies.h"
#include "broker/sandboxes/cgroups/systemd.h"

namespace bulkhead::cgroups {

// Where the processes of a delegated cgroup go.
inline constexpr const char* kLeaf = "bulkhead-broker";

struct ScopePlan {
  // `manager` is the cgroup of the systemd that is to make the scope.
  static ScopePlan For(const Hierarchies& hierarchies, const Cgroup& manager,
                       const Machine& machine);

  // Moves the broker in, and returns the scope's cgroup. If the sandboxes of an earlier broker of
  // this home still have the scope, it joins them.
  Result<Cgroup> Enter(const Systemd& systemd, const Hierarchies& hierarchies) const;

  // It is in the broker's slice, and has the limits of the cgroups that the broker leaves.
  Systemd::Scope scope;
  std::vector<pid_t> pids;
  // Why the broker should leave its cgroup only for a topology's `limits`, and the fix.
  std::optional<std::string> reason_to_stay;
};

}  // namespace bulkhead::cgroups
