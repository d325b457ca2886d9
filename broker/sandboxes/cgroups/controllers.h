#pragma once

// Finds where on this machine the broker may make cgroups with the memory, cpu and pids
// controllers, or says why it may not and how to allow it.

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "broker/sandboxes/backend/options.h"
#include "broker/sandboxes/cgroups/cgroup.h"
#include "broker/sandboxes/cgroups/systemd.h"
#include "topologies/model.h"

namespace bulkhead::cgroups {

// Whether that user may make cgroups in `cgroup`.
bool IsOpenTo(const Cgroup& cgroup, uid_t uid);

// Why a cgroup is wanted. For the default protection, the broker moves no process that is not
// Bulkhead's, and leaves no service and no cgroup that has limits.
enum class Need { kDefault, kDeclared };

// The cgroup of v2 below which lives get their controllers. v2 passes none down from a cgroup that
// has processes, so the broker's own will not do as it is: we need one that is delegated to us,
// and move its processes into a child.
class Subtree {
 public:
  // The constructor changes nothing. `hierarchies` must outlive it.
  Subtree(const Hierarchies& hierarchies, sandbox::Machine machine);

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
  const sandbox::Machine machine_;
  const Result<Systemd> systemd_;
  Source source_ = Source::kNone;
  Cgroup found_;  // With kScope, the one of systemd's that the scope will be in.
  std::vector<std::string> offered_;

  mutable std::mutex withheld_mutex_;
  std::vector<std::string> withheld_;  // Offered controllers that the subtree turned out to lack.

  std::mutex mutex_;  // Held while systemd is asked.
  std::optional<Cgroup> top_;
  std::optional<Error> default_refusal_;
  bool ready_ = false;
};

// Where each controller can be had on this machine. Any thread may use it.
class Controllers {
 public:
  explicit Controllers(const sandbox::Machine& machine);

  // Names a limit of the agent's that cannot be kept here, and the fix. It does not block.
  Result<void> Check(const topologies::Agent& agent) const;

  const Hierarchies& hierarchies() const { return hierarchies_; }
  // Whether `parent`, which ParentFor gave, has that controller for its children.
  bool IsIn(const std::string& controller, const Cgroup& parent) const;

  // The parent for a new cgroup that has a controller.
  Result<Cgroup> ParentFor(const std::string& controller, Need need);
  // The parent for a cgroup that counts CPU time or freezes, which any of v2 can do, or else one of
  // v1 with that controller. It is the cgroup that `pid` is in, so its limits go on holding.
  std::optional<Cgroup> PlainParentFor(const std::string& controller, pid_t pid) const;

 private:
  std::optional<std::string> Obstacle(const std::string& controller) const;

  uid_t uid_;
  Hierarchies hierarchies_;
  Subtree subtree_;
  std::map<std::string, Cgroup> v1_;  // The broker's own cgroups, by controller.
};

}  // namespace bulkhead::cgroups
