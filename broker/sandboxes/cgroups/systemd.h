#pragma once

// Asks systemd for a scope that the broker moves into when its own cgroup is not delegated to it.
// The broker goes in, and not each life into one of its own, since systemd removes a scope with its
// last process, and with it the counters that say how that ended. Everything here blocks.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/backend/options.h"
#include "broker/sandboxes/cgroups/cgroup.h"

namespace bulkhead::cgroups {

// The systemd that serves this user: the system's for root, and else the user's own. Calls block.
class Systemd {
 public:
  struct Scope {
    std::string unit;
    std::string slice;
    std::map<std::string, uint64_t> limits;  // By property, such as MemoryMax.
  };

  // If there is no such systemd, the error says what is missing, and how to get it.
  static Result<Systemd> Find(const sandbox::Machine& machine);

  // Asks for a scope with those processes, whose cgroup is delegated to us. It returns before they
  // have moved. The scope lasts as long as any process is in it.
  Result<void> StartScope(const Scope& scope, const std::vector<pid_t>& pids) const;
  // Moves processes that we may not move, to a cgroup that is directly below the scope's.
  Result<void> Attach(const std::string& unit, const std::string& child,
                      const std::vector<pid_t>& pids) const;
  // Whether a service or scope has `Delegate=`. A user's systemd leaves no mark on such a cgroup.
  bool Delegates(const std::string& unit) const;

 private:
  Systemd(fs::path busctl, fs::path bus) : busctl_(std::move(busctl)), bus_(std::move(bus)) {}

  Result<void> Call(const std::vector<std::string>& call) const;
  // Returns what busctl printed.
  Result<std::string> Run(const std::string& verb, const std::vector<std::string>& words,
                          const std::string& what) const;

  fs::path busctl_;
  fs::path bus_;
};

// Where the processes of a delegated cgroup go.
inline constexpr const char* kLeaf = "bulkhead-broker";

struct ScopePlan {
  // `manager` is the cgroup of the systemd that is to make the scope.
  static ScopePlan For(const Hierarchies& hierarchies, const Cgroup& manager,
                       const sandbox::Machine& machine);

  // Moves the broker in, and returns the scope's cgroup. If the sandboxes of an earlier broker of
  // this home still have the scope, it joins them.
  Result<Cgroup> Enter(const Systemd& systemd, const Hierarchies& hierarchies) const;

  // The scope is in the broker's slice, and has the limits of the cgroups that the broker leaves.
  Systemd::Scope scope;
  std::vector<pid_t> pids;
  // Why the broker should leave its cgroup only for a topology's `limits`, and the fix.
  std::optional<std::string> reason_to_stay;
};

}  // namespace bulkhead::cgroups
