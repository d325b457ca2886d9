#include "broker/limits/systemd.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/limits/cgroup.h"
#include "broker/sandbox/spawn.h"

namespace bulkhead::limits {
namespace {

constexpr Duration kCallPatience = std::chrono::seconds(10);

}  // namespace

std::optional<Systemd> Systemd::Find(const Machine& machine) {
  const std::filesystem::path user = machine.run / "user" / std::to_string(machine.uid);
  const bool is_root = machine.uid == 0;
  const auto state = is_root ? machine.run / "systemd/system" : user / "systemd";
  const auto bus = is_root ? machine.run / "dbus/system_bus_socket" : user / "bus";
  if (access(state.c_str(), F_OK) != 0 || access(bus.c_str(), F_OK) != 0 ||
      access(machine.busctl.c_str(), X_OK) != 0) {
    return std::nullopt;
  }
  return Systemd(machine.busctl, bus);
}

Result<void> Systemd::StartScope(const std::string& unit, pid_t pid) const {
  // With Delegate, systemd also leaves the scope running when the kernel kills for lack of memory.
  return Call({"StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", "4",  //
               "Description", "s", "Bulkhead's broker and sandboxes",        //
               "PIDs", "au", "1", std::to_string(pid),                       //
               "Delegate", "b", "true",                                      //
               "CollectMode", "s", "inactive-or-failed", "0"});
}

Result<void> Systemd::Attach(const std::string& unit, const std::string& child, pid_t pid) const {
  return Call({"AttachProcessesToUnit", "ssau", unit, "/" + child, "1", std::to_string(pid)});
}

Result<void> Systemd::Call(const std::vector<std::string>& call) const {
  std::vector<std::string> argv{busctl_,
                                "--quiet",
                                "--address=unix:path=" + bus_.native(),
                                "call",
                                "org.freedesktop.systemd1",
                                "/org/freedesktop/systemd1",
                                "org.freedesktop.systemd1.Manager"};
  argv.insert(argv.end(), call.begin(), call.end());
  BH_ASSIGN(const Fd null, Open("/dev/null", O_RDWR));
  const Fd printed(memfd_create("busctl", MFD_CLOEXEC));
  if (!printed) return FailErrno("cannot make a file in memory");
  BH_ASSIGN(const pid_t pid, sandbox::SpawnDetached(argv, {null.get(), null.get(), printed.get()}));

  int status = 0;
  if (!Await(kCallPatience, [&] { return waitpid(pid, &status, WNOHANG) != 0; })) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    return Fail(Code::kTimeout, "systemd did not answer within {}", FormatDuration(kCallPatience));
  }
  if (status == 0) return {};
  lseek(printed.get(), 0, SEEK_SET);
  BH_ASSIGN(const std::string reason, ReadAll(printed.get(), kMiB));
  return Fail(Code::kFailed, "systemd refused {}: {}", call.front(),
              Excerpt(Join(Words(reason), " "), 300));
}

}  // namespace bulkhead::limits
