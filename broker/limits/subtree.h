#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "broker/limits/hierarchies.h"
#include "broker/limits/machine.h"
#include "broker/limits/systemd.h"

namespace bulkhead::limits {

// Whether that user may make cgroups in it.
bool IsOpenTo(const Cgroup& cgroup, uid_t uid);

// The cgroup of v2 below which lives get their controllers. v2 passes none down from a cgroup that
// has processes, so the broker's own will not do as it is: we need one that is delegated to us,
// and move its processes into a child.
class Subtree {
 public:
  // Only looks. `hierarchies` must outlive it.
  Subtree(const Hierarchies& hierarchies, const Machine& machine);

  // Nothing if the controller can be had, and else why not and what to do. It does not block.
  std::optional<std::string> Obstacle(const std::string& controller) const;

  // Gets the subtree ready, if it is not, and `pid` into it. It blocks, on any thread.
  Result<Cgroup> Enter(pid_t pid);

 private:
  enum class Source { kNone, kRoot, kDelegated, kScope };

  Result<Cgroup> AskForScope();
  Result<void> PassControllersDown(const Cgroup& top) const;

  const Hierarchies& hierarchies_;
  uid_t uid_;
  std::optional<Systemd> systemd_;
  Source source_ = Source::kNone;
  Cgroup found_;  // With kScope, the one of systemd's that the scope will be in.
  std::vector<std::string> controllers_;

  std::mutex mutex_;
  std::optional<Cgroup> top_;
  bool ready_ = false;
};

}  // namespace bulkhead::limits
