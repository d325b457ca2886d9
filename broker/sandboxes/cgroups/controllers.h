#pragma once

#include <map>
#include <optional>
#include <string>

#include "broker/sandboxes/cgroups/subtree.h"
#include "topologies/model.h"

namespace bulkhead::cgroups {

// Where each controller can be had on this machine. Any thread may use it.
class Controllers {
 public:
  explicit Controllers(const Machine& machine);

  // It does not block.
  Result<void> Check(const topologies::Agent& agent) const;

  const Hierarchies& hierarchies() const { return hierarchies_; }
  // Whether `parent`, which ParentFor gave, has that controller for its children.
  bool IsIn(const std::string& controller, const Cgroup& parent) const;

  // The cgroup in which to make one that has a controller.
  Result<Cgroup> ParentFor(const std::string& controller, Need need);
  // The same for counting CPU time or freezing, which any cgroup of v2 can do, or else v1 with that
  // controller. It is the one that `pid` is in, so its limits go on holding.
  std::optional<Cgroup> PlainParentFor(const std::string& controller, pid_t pid) const;

 private:
  std::optional<std::string> Obstacle(const std::string& controller) const;

  uid_t uid_;
  Hierarchies hierarchies_;
  Subtree subtree_;
  std::map<std::string, Cgroup> v1_;  // The broker's own.
};

}  // namespace bulkhead::cgroups
