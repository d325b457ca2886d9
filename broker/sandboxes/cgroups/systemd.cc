#include "broker/sandboxes/cgroups/systemd.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cctype>
#include <csignal>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/backend/spawn.h"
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

}  // namespace

Result<Systemd> Systemd::Find(const Machine& machine) {
  const std::filesystem::path user = machine.run / "user" / std::to_string(machine.uid);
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
  BH_ASSIGN(const Fd null, Open("/dev/null", O_RDWR));
  const Fd output(memfd_create("busctl", MFD_CLOEXEC));
  if (!output) return FailErrno("cannot make a file in memory");
  BH_ASSIGN(const pid_t pid,
            sandbox::SpawnDetached(argv, {null.get(), output.get(), output.get()}));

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

}  // namespace bulkhead::cgroups
