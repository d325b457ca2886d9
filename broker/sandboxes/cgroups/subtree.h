#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "broker/sandboxes/cgroups/hierarchies.h"
#include "broker/sandboxes/cgroups/machine.h"
#include "broker/sandboxes/cgroups/systemd.h"

namespace bulkhead::cgroups {

// Whether that user may make cgroups in it.
bool IsOpenTo(const Cgroup& cgroup, uid_t uid);

// Why a cgroup is wanted. For the default protection, the broker moves no process that is not
// Bulkhead's, and leaves no service and no cgroup that has limits.
enum class Need { kDefault, kDeclared };

// The cgroup of v2 below which lives get their controllers. v2 passes none down from a cgroup that
// has processes, so the broker's own will not do as it is: we need one that is delegated to us,
// and move its processes into a child.
class Subtree {
 public:
  // Only looks. `hierarchies` must outlive it.
  Subtree(const Hierarchies& hierarchies, Machine machine);

  // Nothing if the controller can be had, and else why not and what to do. It does not block.
  std::optional<std::string> Obstacle(const std::string& controller) const;

  // Gets the subtree ready, if it is not. It blocks, on any thread.
  Result<Cgroup> Enter(Need need);

 private:
  enum class Source { kNone, kRoot, kDelegated, kScope };

  Result<Cgroup> Claim(Need need);
  Result<void> PassControllersDown(const Cgroup& top);
  std::string WhyThereIsNone() const;

  const Hierarchies& hierarchies_;
  const Machine machine_;
  const Result<Systemd> systemd_;
  Source source_ = Source::kNone;
  Cgroup found_;  // With kScope, the one of systemd's that the scope will be in.
  std::vector<std::string> offered_;

  mutable std::mutex withheld_mutex_;
  std::vector<std::string> withheld_;  // Those of `offered_` that the subtree turned out to lack.

  std::mutex mutex_;  // Held while systemd is asked.
  std::optional<Cgroup> top_;
  std::optional<Error> default_refusal_;
  bool ready_ = false;
};

}  // namespace bulkhead::cgroups
