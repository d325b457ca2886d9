#include "broker/sandboxes/cgroups/systemd.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>
#include <sstream>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/home/home.h"
#include "broker/sandboxes/cgroups/cgroup.h"

namespace bulkhead::cgroups {
namespace {

constexpr Duration kCallPatience = std::chrono::seconds(10);

// Appends an array, as busctl reads one.
void AppendPids(std::vector<std::string>& words, const std::vector<pid_t>& pids) {
  words.push_back(std::to_string(pids.size()));
  for (const pid_t pid : pids) words.push_back(std::to_string(pid));
}

std::string ObjectOf(const std::string& unit) {
  std::string path = "/org/freedesktop/systemd1/unit/";
  for (const char letter : unit) {
    const bool is_plain = std::isalpha(static_cast<unsigned char>(letter)) != 0;
    path += is_plain ? std::string(1, letter) : '_' + Hex({&letter, 1});
  }
  return path;
}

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
  for (const auto& part : fs::path(own.path).lexically_relative(manager.path)) {
    if (part.extension() != ".slice") break;
    slice = slice.Child(part.native());
  }
  return slice;
}

// Whether the user's systemd goes on after the last logout.
bool Lingers(const sandbox::Machine& machine) {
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

Result<Systemd> Systemd::Find(const sandbox::Machine& machine) {
  const fs::path user = machine.run / "user" / std::to_string(machine.uid);
  const bool is_root = machine.uid == 0;
  const auto state = is_root ? machine.run / "systemd/system" : user / "systemd";
  const auto bus = is_root ? machine.run / "dbus/system_bus_socket" : user / "bus";
  if (access(state.c_str(), F_OK) != 0 || access(machine.busctl.c_str(), X_OK) != 0) {
    return Error{Code::kNotFound,
                 "no systemd answers for that user; log in with a systemd session (`loginctl "
                 "enable-linger` keeps one), run `bulkhead serve` in a unit with `Delegate=yes`, "
                 "or give its container a writable /sys/fs/cgroup"};
  }
  if (access(bus.c_str(), F_OK) != 0) {
    return Fail(Code::kUnavailable, "that user's systemd has no bus; install `{}`, and reboot",
                is_root ? "dbus" : "dbus-user-session");
  }
  return Systemd(machine.busctl, bus);
}

Result<void> Systemd::StartScope(const Scope& scope, const std::vector<pid_t>& pids) const {
  const size_t properties = 5 + scope.limits.size();
  std::vector<std::string> call{"StartTransientUnit", "ssa(sv)a(sa(sv))", scope.unit, "fail",
                                std::to_string(properties)};
  call.insert(call.end(), {"Description", "s", "Bulkhead's broker and sandboxes", "PIDs", "au"});
  AppendPids(call, pids);
  // With Delegate, systemd also leaves the scope running when the kernel kills for lack of memory.
  call.insert(call.end(), {"Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed"});
  call.insert(call.end(), {"Slice", "s", scope.slice});
  for (const auto& [name, value] : scope.limits) {
    call.insert(call.end(), {name, "t", std::to_string(value)});
  }
  call.emplace_back("0");  // No auxiliary units.
  return Call(call);
}

Result<void> Systemd::Attach(const std::string& unit, const std::string& child,
                             const std::vector<pid_t>& pids) const {
  std::vector<std::string> call{"AttachProcessesToUnit", "ssau", unit, "/" + child};
  AppendPids(call, pids);
  return Call(call);
}

bool Systemd::Delegates(const std::string& unit) const {
  const std::string type = unit.ends_with(".scope") ? "Scope" : "Service";
  const Result<std::string> value = Run(
      "get-property", {ObjectOf(unit), "org.freedesktop.systemd1." + type, "Delegate"}, "Delegate");
  return value && *value == "b true\n";
}

Result<void> Systemd::Call(const std::vector<std::string>& call) const {
  std::vector<std::string> words{"/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"};
  words.insert(words.end(), call.begin(), call.end());
  BH_TRY(Run("call", words, call.front()));
  return {};
}

Result<std::string> Systemd::Run(const std::string& verb, const std::vector<std::string>& words,
                                 const std::string& what) const {
  std::vector<std::string> argv{busctl_, "--address=unix:path=" + bus_.native(), "--", verb,
                                "org.freedesktop.systemd1"};
  argv.insert(argv.end(), words.begin(), words.end());

  const Fd output(memfd_create("busctl", MFD_CLOEXEC));
  if (!output) return FailErrno("cannot make a file in memory");
  BH_ASSIGN(const pid_t pid, Spawn({.argv = argv, .fds = {kDevNull, output.get(), output.get()}}));

  int status = 0;
  if (!Await(kCallPatience, [&] { return waitpid(pid, &status, WNOHANG) != 0; })) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    return Fail(Code::kTimeout, "systemd did not answer within {}", FormatDuration(kCallPatience));
  }
  lseek(output.get(), 0, SEEK_SET);
  BH_ASSIGN(std::string printed, ReadAll(output.get(), kMiB));
  if (status == 0) return printed;
  return Fail(Code::kFailed, "systemd refused {}: {}", what,
              Excerpt(Join(Words(printed), " "), 300));
}

ScopePlan ScopePlan::For(const Hierarchies& hierarchies, const Cgroup& manager,
                         const sandbox::Machine& machine) {
  // Without this, systemd would add its default to what the broker had.
  ScopePlan plan{.scope = {.limits = {{"TasksMax", UINT64_MAX}}}, .pids = {getpid()}};
  const Cgroup slice = SliceAround(hierarchies.Own(kUnified).value_or(manager), manager);
  // It is systemd's default, named so that a login and the unit arrive at the same scope.
  const char* usual_slice = machine.uid == 0 ? "system.slice" : "app.slice";
  plan.scope.slice = slice.path == manager.path ? usual_slice : slice.name();
  for (const Cgroup& left : hierarchies.OwnAndAbove(kUnified)) {
    if (IsWithin(slice.path, left.path)) break;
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
