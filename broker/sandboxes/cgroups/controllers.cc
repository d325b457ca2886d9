#include "broker/sandboxes/cgroups/controllers.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/path.h"
#include "broker/sandboxes/cgroups/systemd.h"

namespace bulkhead::cgroups {
namespace {

constexpr Duration kMovePatience = std::chrono::seconds(5);

bool IsMarkedDelegated(const Cgroup& cgroup) {
  return std::ranges::any_of(std::array{"user.delegate", "trusted.delegate"}, [&](auto* name) {
    char value = 0;
    return getxattr(cgroup.path.c_str(), name, &value, 1) == 1 && value == '1';
  });
}

// As opposed to the top of a container's view.
bool IsMachineRoot(const Cgroup& cgroup) { return !cgroup.Has("cgroup.type"); }

// Of the broker, its keeper, a command, or a warden that an earlier broker left. Also true of a
// process that has ended.
bool IsBulkheadProcess(pid_t pid) {
  std::error_code error;
  const std::string program = fs::read_symlink(Format("/proc/{}/exe", pid), error).filename();
  return pid == getpid() || error == std::errc::no_such_file_or_directory ||
         program.starts_with("bulkhead") || program.starts_with("agentlink");
}

Result<Cgroup> ClaimDelegated(const Cgroup& cgroup, Need need) {
  if (need == Need::kDeclared || std::ranges::all_of(cgroup.Members(), IsBulkheadProcess)) {
    return cgroup;
  }
  return Fail(Code::kDenied,
              "the delegated cgroup {} has other programs, which would have to be moved; give "
              "`bulkhead serve` one of its own",
              cgroup.path);
}

}  // namespace

bool IsOpenTo(const Cgroup& cgroup, uid_t uid) {
  struct stat status {};
  return stat(cgroup.path.c_str(), &status) == 0 && (uid == 0 || status.st_uid == uid) &&
         access(cgroup.path.c_str(), W_OK) == 0;
}

Subtree::Subtree(const Hierarchies& hierarchies, sandbox::Machine machine)
    : hierarchies_(hierarchies), machine_(std::move(machine)), systemd_(Systemd::Find(machine_)) {
  const uid_t uid = machine_.uid;
  const std::optional<Cgroup> top = hierarchies.Top(kUnified);
  const std::optional<Cgroup> own = hierarchies.Own(kUnified);
  if (!top || !own) return;
  // An earlier broker has been here, and moved the process that started this one.
  const bool is_leaf = own->name() == kLeaf;
  found_ = is_leaf ? own->Parent() : *own;
  const bool is_open = IsOpenTo(found_, uid);
  // Without a systemd to manage it, a cgroup is delegated by chown, or as the top of a container.
  const bool is_managed = systemd_ || systemd_.error().code != Code::kNotFound;
  const bool is_given = !is_managed && (uid != 0 || found_.path == top->path);

  if (is_open && IsMachineRoot(found_)) {
    source_ = Source::kRoot;
  } else if (is_open && (is_leaf || is_given || IsMarkedDelegated(found_))) {
    source_ = Source::kDelegated;
  } else if (systemd_) {
    source_ = Source::kScope;
    found_ =
        uid == 0 ? *top : top->Child(Format("user.slice/user-{0}.slice/user@{0}.service", uid));
  } else {
    return;
  }
  offered_ = Words(
      found_.Text(source_ == Source::kRoot ? "cgroup.subtree_control" : "cgroup.controllers"));
  std::erase_if(offered_, [](const std::string& name) {
    return name != "memory" && name != "cpu" && name != "pids";
  });
}

std::string Subtree::WhyThereIsNone() const {
  if (found_.path.empty()) {
    return "no cgroup file system is mounted; mount one with `mount -t cgroup2 none "
           "/sys/fs/cgroup`";
  }
  return Format("the cgroup {} is not delegated to user {}, and {}", found_.path, machine_.uid,
                systemd_.error().message);
}

std::optional<std::string> Subtree::Obstacle(const std::string& controller) const {
  if (const std::scoped_lock lock(withheld_mutex_); std::ranges::count(withheld_, controller) > 0) {
    return Format(
        "systemd has not passed the {} controller on to the broker's unit; add it to that unit's "
        "`Delegate=`, or if user@.service has only just gained it, reboot",
        controller);
  }
  if (std::ranges::count(offered_, controller) > 0) return std::nullopt;
  switch (source_) {
    case Source::kRoot:
      return Format("the {0} controller is not enabled; as root, run `echo +{0} > {1}`", controller,
                    found_.File("cgroup.subtree_control").native());
    case Source::kDelegated:
      return Format(
          "the {} controller is not delegated to the cgroup {}; add it to the unit's `Delegate=`, "
          "or to cgroup.subtree_control above",
          controller, found_.path);
    case Source::kScope:
      if (machine_.uid == 0) {
        return Format("the kernel has no {0} controller; boot with cgroup_enable={0}", controller);
      }
      return Format(
          "systemd does not delegate the {} controller to users; as root, run `systemctl edit "
          "user@.service`, add `Delegate=cpu memory pids` under `[Service]`, and reboot",
          controller);
    case Source::kNone:
      break;
  }
  return WhyThereIsNone();
}

Result<Cgroup> Subtree::Enter(Need need) {
  const std::scoped_lock lock(mutex_);
  if (source_ == Source::kRoot) return found_;
  if (ready_) return *top_;
  if (need == Need::kDefault && default_refusal_) return *default_refusal_;
  const auto prepare = [&]() -> Result<void> {
    if (!top_) {
      BH_ASSIGN(top_, Claim(need));
    }
    return PassControllersDown(*top_);
  };
  if (const Result<void> prepared = prepare(); !prepared) {
    if (need == Need::kDefault) default_refusal_ = prepared.error();
    return prepared.error();
  }
  ready_ = true;
  return *top_;
}

Result<Cgroup> Subtree::Claim(Need need) {
  if (source_ == Source::kNone) return Error{Code::kUnsupported, WhyThereIsNone()};
  if (source_ == Source::kDelegated) return ClaimDelegated(found_, need);
  const std::optional<Cgroup> own = hierarchies_.Own(kUnified);
  if (own && machine_.uid != 0 && IsOpenTo(*own, machine_.uid) &&
      systemd_->Delegates(own->name())) {
    return ClaimDelegated(*own, need);
  }
  const ScopePlan plan = ScopePlan::For(hierarchies_, found_, machine_);
  if (need == Need::kDefault && plan.reason_to_stay) {
    return Error{Code::kDenied, *plan.reason_to_stay};
  }
  return plan.Enter(*systemd_, hierarchies_);
}

Result<void> Subtree::PassControllersDown(const Cgroup& top) {
  const std::vector<std::string> present = Words(top.Text("cgroup.controllers"));
  std::vector<std::string> passed;
  {
    const std::scoped_lock lock(withheld_mutex_);
    withheld_.clear();
    for (const std::string& name : offered_) {
      (std::ranges::count(present, name) > 0 ? passed : withheld_).push_back(name);
    }
  }
  const Cgroup leaf = top.Child(kLeaf);
  BH_TRY(leaf.Create());
  // systemd-oomd then kills any sandbox before the broker.
  setxattr(leaf.path.c_str(), "user.oomd_avoid", "1", 1, 0);
  Result<void> result;
  // Again, for those that were forked meanwhile.
  Await(kMovePatience, [&] {
    for (const pid_t member : top.Members()) static_cast<void>(leaf.Admit(member));
    result = top.PassDown(passed);
    return result.ok();
  });
  return result;
}

Controllers::Controllers(const sandbox::Machine& machine)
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
