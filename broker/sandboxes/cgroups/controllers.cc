#include "broker/sandboxes/cgroups/controllers.h"

#include "base/format.h"

namespace bulkhead::cgroups {

Controllers::Controllers(const Machine& machine)
    : uid_(machine.uid), hierarchies_(machine.proc), subtree_(hierarchies_, machine) {
  for (const char* controller : {"memory", "cpu", "pids"}) {
    if (const auto own = hierarchies_.Own(controller)) v1_.emplace(controller, *own);
  }
}

std::optional<std::string> Controllers::Obstacle(const std::string& controller) const {
  const auto own = v1_.find(controller);
  if (own == v1_.end()) return subtree_.Obstacle(controller);
  if (IsOpenTo(own->second, uid_)) return std::nullopt;
  return Format("this machine has cgroups v1, and user {} may not make one in {}; {}", uid_,
                own->second.path,
                uid_ == 0 ? "give this container a writable /sys/fs/cgroup"
                          : "run Bulkhead as root, or boot with systemd.unified_cgroup_hierarchy=1 "
                            "for cgroups v2, which systemd delegates to users");
}

Result<void> Controllers::Check(const topologies::Agent& agent) const {
  const auto check = [&](bool declared, const char* key, const char* controller) -> Result<void> {
    const std::optional<std::string> obstacle = declared ? Obstacle(controller) : std::nullopt;
    if (!obstacle) return {};
    return Fail(Code::kInvalid,
                "{} has limits.{}, which cannot be kept: {}. Then start a new broker (`bulkhead "
                "shutdown`), or else remove the limit",
                agent.name, key, *obstacle);
  };
  BH_TRY(check(agent.limits.memory.has_value(), "memory", "memory"));
  BH_TRY(check(agent.limits.cpus.has_value(), "cpus", "cpu"));
  return check(agent.limits.processes.has_value(), "processes", "pids");
}

bool Controllers::IsIn(const std::string& controller, const Cgroup& parent) const {
  const auto own = v1_.find(controller);
  if (own != v1_.end()) return own->second.path == parent.path;
  return parent.v2 && !subtree_.Obstacle(controller);
}

Result<Cgroup> Controllers::ParentFor(const std::string& controller, Need need) {
  const auto own = v1_.find(controller);
  if (own != v1_.end()) {
    if (const auto obstacle = Obstacle(controller)) return Error{Code::kDenied, *obstacle};
    return own->second;
  }
  // systemd would move the broker in the hierarchies of v1 too, out of its limits there.
  if (need == Need::kDefault && !v1_.empty()) {
    return Fail(Code::kUnsupported, "the {} controller is not mounted with those of cgroups v1",
                controller);
  }
  BH_ASSIGN(Cgroup parent, subtree_.Enter(need));
  if (const auto obstacle = Obstacle(controller)) return Error{Code::kDenied, *obstacle};
  return parent;
}

std::optional<Cgroup> Controllers::PlainParentFor(const std::string& controller, pid_t pid) const {
  // v2 comes first, since what it has frozen can still be killed.
  for (const std::string& hierarchy : {std::string(kUnified), controller}) {
    std::optional<Cgroup> cgroup = hierarchies_.Locate(hierarchy, pid);
    if (cgroup && IsOpenTo(*cgroup, uid_)) return cgroup;
  }
  return std::nullopt;
}

}  // namespace bulkhead::cgroups
