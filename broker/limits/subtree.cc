#include "broker/limits/subtree.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::limits {
namespace {

namespace fs = std::filesystem;

// Where the processes of a delegated cgroup go.
constexpr const char* kLeaf = "bulkhead-broker";
constexpr Duration kMovePatience = std::chrono::seconds(5);

bool IsMarkedDelegated(const Cgroup& cgroup) {
  return std::ranges::any_of(std::array{"user.delegate", "trusted.delegate"}, [&](auto* name) {
    char value = 0;
    return getxattr(cgroup.path.c_str(), name, &value, 1) == 1 && value == '1';
  });
}

// As opposed to the top of a container's view.
bool IsMachineRoot(const Cgroup& cgroup) { return !cgroup.Has("cgroup.type"); }

}  // namespace

bool IsOpenTo(const Cgroup& cgroup, uid_t uid) {
  struct stat status {};
  return stat(cgroup.path.c_str(), &status) == 0 && (uid == 0 || status.st_uid == uid) &&
         access(cgroup.path.c_str(), W_OK) == 0;
}

Subtree::Subtree(const Hierarchies& hierarchies, const Machine& machine)
    : hierarchies_(hierarchies), uid_(machine.uid), systemd_(Systemd::Find(machine)) {
  const std::optional<Cgroup> top = hierarchies.Top(kUnified);
  const std::optional<Cgroup> own = hierarchies.Own(kUnified);
  if (!top || !own) return;
  // An earlier broker has been here, and moved the process that started this one.
  const bool is_leaf = fs::path(own->path).filename() == kLeaf;
  found_ = is_leaf ? Cgroup{fs::path(own->path).parent_path(), true} : *own;
  const bool is_open = IsOpenTo(found_, uid_);
  // Without a systemd to manage it, a cgroup is delegated by chown, or as the top of a container.
  const bool is_given = !systemd_ && (uid_ != 0 || found_.path == top->path);

  if (is_open && IsMachineRoot(found_)) {
    source_ = Source::kRoot;
  } else if (is_open && (is_leaf || is_given || IsMarkedDelegated(found_))) {
    source_ = Source::kDelegated;
  } else if (systemd_) {
    source_ = Source::kScope;
    found_ =
        uid_ == 0 ? *top : top->Child(Format("user.slice/user-{0}.slice/user@{0}.service", uid_));
  } else {
    return;
  }
  controllers_ = Words(
      found_.Text(source_ == Source::kRoot ? "cgroup.subtree_control" : "cgroup.controllers"));
  std::erase_if(controllers_, [](const std::string& name) {
    return name != "memory" && name != "cpu" && name != "pids";
  });
}

std::optional<std::string> Subtree::Obstacle(const std::string& controller) const {
  if (std::ranges::count(controllers_, controller) > 0) return std::nullopt;
  if (found_.path.empty()) {
    return "no cgroup file system is mounted; mount one with `mount -t cgroup2 none "
           "/sys/fs/cgroup`";
  }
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
      if (uid_ == 0) {
        return Format("the kernel has no {0} controller; boot with cgroup_enable={0}", controller);
      }
      return Format(
          "systemd does not delegate the {} controller to users; as root, run `systemctl edit "
          "user@.service`, add `Delegate=cpu memory pids` under `[Service]`, and log in again",
          controller);
    case Source::kNone:
      break;
  }
  return Format(
      "the cgroup {} is not delegated to user {}, and no systemd answers for that user; log in "
      "with a systemd session (`loginctl enable-linger` keeps one), run `bulkhead serve` in a unit "
      "with `Delegate=yes`, or give its container a writable /sys/fs/cgroup",
      found_.path, uid_);
}

Result<Cgroup> Subtree::Enter(pid_t pid) {
  const std::scoped_lock lock(mutex_);
  if (source_ == Source::kRoot) return found_;
  if (!top_) {
    BH_ASSIGN(top_, source_ == Source::kScope ? AskForScope() : found_);
  }
  Cgroup top = top_.value_or(found_);
  if (!ready_) BH_TRY(PassControllersDown(top));
  ready_ = true;
  // One that was forked before the broker moved is where we have no rights.
  const std::optional<Cgroup> from = hierarchies_.Locate(kUnified, pid);
  if (source_ == Source::kScope && systemd_ && from && !from->path.starts_with(top.path + '/')) {
    BH_TRY(systemd_->Attach(fs::path(top.path).filename(), kLeaf, pid));
  }
  return top;
}

// The broker goes in, and not each life into one of its own, since systemd removes a scope with
// its last process, and with it the counters that say how that ended.
Result<Cgroup> Subtree::AskForScope() {
  BH_CHECK(systemd_);
  const std::string unit = Format("bulkhead-{}.scope", RandomHex(6));
  BH_TRY(systemd_->StartScope(unit, getpid()));
  Cgroup own;
  const bool moved = Await(kMovePatience, [&] {
    own = hierarchies_.Own(kUnified).value_or(Cgroup{});
    return fs::path(own.path).filename() == unit;
  });
  if (moved) return own;
  return Fail(Code::kFailed, "systemd did not move the broker into {}; see its journal", unit);
}

Result<void> Subtree::PassControllersDown(const Cgroup& top) const {
  const Cgroup leaf = top.Child(kLeaf);
  BH_TRY(leaf.Create());
  Result<void> passed;
  // Again, for those that were forked meanwhile.
  Await(kMovePatience, [&] {
    for (const pid_t member : top.Members()) static_cast<void>(leaf.Admit(member));
    passed = top.Set("cgroup.subtree_control", '+' + Join(controllers_, " +"));
    return passed.ok();
  });
  return passed;
}

}  // namespace bulkhead::limits
