#include "broker/sandboxes/cgroups/scope.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "base/fd.h"
#include "base/format.h"
#include "broker/home/home.h"
#include "broker/sandboxes/local/plan_builder.h"

namespace bulkhead::cgroups {
namespace {

constexpr Duration kScopePatience = std::chrono::seconds(5);
constexpr std::string_view kOwnService = "bulkhead.service";

// As systemd's properties.
std::map<std::string, uint64_t> LimitsOf(const Cgroup& cgroup) {
  std::map<std::string, uint64_t> limits;
  for (const auto& [file, property] : {std::pair("memory.max", "MemoryMax"),
                                       {"memory.high", "MemoryHigh"},
                                       {"memory.swap.max", "MemorySwapMax"},
                                       {"pids.max", "TasksMax"}}) {
    if (const std::optional<uint64_t> value = cgroup.Number(file)) limits[property] = *value;
  }
  uint64_t quota = 0;
  uint64_t period = 0;
  if (std::istringstream(cgroup.Text("cpu.max")) >> quota >> period) {
    limits["CPUQuotaPerSecUSec"] = quota * 1'000'000 / period;
  }
  return limits;
}

std::optional<std::string> ReasonToStayIn(const Cgroup& cgroup) {
  const std::string name = cgroup.name();
  std::map<std::string, uint64_t> limits = LimitsOf(cgroup);
  limits.erase("TasksMax");  // systemd gives nearly every unit one.
  // The supplied unit holds nothing but the broker, so the scope can take over its limits.
  const bool is_limited = (!limits.empty() && name != kOwnService) ||
                          !Words(cgroup.Text("io.max") + cgroup.Text("cpuset.cpus")).empty();
  // Whoever stops a service expects all of it to end. A desktop names its applications app-*.
  const bool is_service = name.ends_with(".service") && name != kOwnService &&
                          !name.starts_with("user@") && !name.starts_with("app-");
  if (!is_limited && !is_service) return std::nullopt;
  return Format(
      "the broker stays in {}, {}, which is not delegated to it; run `bulkhead serve` in a unit "
      "with `Delegate=yes`",
      name, is_limited ? "a cgroup with limits" : "a service");
}

// The innermost slice of that systemd's that holds `own`, or else the manager's own cgroup.
Cgroup SliceAround(const Cgroup& own, const Cgroup& manager) {
  Cgroup slice = manager;
  for (const auto& part : std::filesystem::path(own.path).lexically_relative(manager.path)) {
    if (part.extension() != ".slice") break;
    slice = slice.Child(part.native());
  }
  return slice;
}

// Whether the user's systemd goes on after the last logout.
bool Lingers(const Machine& machine) {
  if (machine.uid == 0) return true;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(machine.uid, &entry, strings.data(), strings.size(), &found);
  return found != nullptr && access((machine.lingering / entry.pw_name).c_str(), F_OK) == 0;
}

// A broker whose keeper has died has some other parent, which is not ours to move.
bool IsKeeper(pid_t pid) {
  const Result<std::string> name = ReadFile(Format("/proc/{}/comm", pid), 64);
  return name && name->starts_with(kKeeperName);
}

}  // namespace

ScopePlan ScopePlan::For(const Hierarchies& hierarchies, const Cgroup& manager,
                         const Machine& machine) {
  // Without this, systemd would add its default to what the broker had.
  ScopePlan plan{.scope = {.limits = {{"TasksMax", UINT64_MAX}}}, .pids = {getpid()}};
  const Cgroup slice = SliceAround(hierarchies.Own(kUnified).value_or(manager), manager);
  // It is systemd's default, named so that a login and the unit arrive at the same scope.
  const char* usual_slice = machine.uid == 0 ? "system.slice" : "app.slice";
  plan.scope.slice = slice.path == manager.path ? usual_slice : slice.name();
  for (const Cgroup& left : hierarchies.OwnAndAbove(kUnified)) {
    if (sandbox::IsWithin(slice.path, left.path)) break;
    if (!plan.reason_to_stay) plan.reason_to_stay = ReasonToStayIn(left);
    for (const auto& [property, value] : LimitsOf(left)) {
      uint64_t& carried = plan.scope.limits.try_emplace(property, value).first->second;
      carried = std::min(carried, value);
    }
  }
  // A broker must not join a scope that has other limits than it has itself.
  std::string identity = machine.home.native() + '\0' + plan.scope.slice;
  for (const auto& [property, value] : plan.scope.limits) {
    identity += Format(" {}={}", property, value);
  }
  plan.scope.unit = Format("bulkhead-{}.scope", ShortDigest(identity));
  // A keeper that stays in the login keeps the user's systemd, and so the scope, past a logout.
  if (machine.keeper && IsKeeper(*machine.keeper) && Lingers(machine))
    plan.pids.push_back(*machine.keeper);
  return plan;
}

Result<Cgroup> ScopePlan::Enter(const Systemd& systemd, const Hierarchies& hierarchies) const {
  if (const Result<void> started = systemd.StartScope(scope, pids); !started) {
    if (started.error().code == Code::kTimeout) return started.error();
    // The scope may have ended between the two calls.
    if (!systemd.Attach(scope.unit, kLeaf, pids)) BH_TRY(systemd.StartScope(scope, pids));
  }
  Cgroup own;
  const bool moved = Await(kScopePatience, [&] {
    own = hierarchies.Own(kUnified).value_or(Cgroup{});
    if (own.name() == kLeaf) own = own.Parent();
    return own.name() == scope.unit;
  });
  if (moved) return own;
  return Fail(Code::kFailed, "systemd did not move the broker into {}; see its journal",
              scope.unit);
}

}  // namespace bulkhead::cgroups
