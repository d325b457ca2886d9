#include "agentlink/guest/guest.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "agentlink/guest/boot.h"
#include "agentlink/guest/network_check.h"
#include "agentlink/guest/relay.h"
#include "base/fd.h"
#include "base/format.h"

namespace bulkhead::guest {
namespace {

constexpr const char* kProgram = "/run/bulkhead/bin/agentlink";
constexpr const char* kRun = "/run/bulkhead/run";

struct GuestMachine {
  bool has_vsock;
  const char* hostname;
  const char* lifetime;
  rlim_t processes;  // 0 for no limit.
};

void Report(const Result<void>& result) {
  if (!result) (void)WriteAll(STDERR_FILENO, Format("agentlink: {}\n", result.error().message));
}

template <class Work>
Result<pid_t> Fork(const Work& work) {
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot start a process");
  if (child > 0) return child;
  Report(work());
  _exit(1);
}

Result<void> BecomeSupervisor(const GuestMachine& machine) {
  // Nothing else runs as the agent's user, so the user's limit is the sandbox's.
  const rlimit processes{machine.processes, machine.processes};
  if (machine.processes != 0 && setrlimit(RLIMIT_NPROC, &processes) != 0) {
    return FailErrno("cannot limit processes");
  }
  int capability = 0;
  while (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0) ++capability;
  if (setgroups(0, nullptr) != 0 || setgid(kAgentId) != 0 || setuid(kAgentId) != 0 ||
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) {
    return FailErrno("cannot give up root");
  }
  execl(kProgram, kProgram, "box", kRun, "--lifetime", machine.lifetime, nullptr);
  return FailErrno("cannot run {}", kProgram);
}

Result<void> BecomeRelay(const GuestMachine& machine) {
  BH_TRY(SetKernelValue("/proc/self/oom_score_adj", "-1000"));
  const std::string link = Format("{}/link.sock", kRun);
  return machine.has_vsock ? RelayVsock(link) : RelaySerialPort(link);
}

Result<void> RunMachine(const GuestMachine& machine) {
  BH_TRY(Boot(machine.hostname));
  BH_ASSIGN(const pid_t supervisor, Fork([&] { return BecomeSupervisor(machine); }));
  BH_ASSIGN(const pid_t relay, Fork([&] { return BecomeRelay(machine); }));
  pid_t ended = 0;
  while (ended != supervisor && ended != relay) ended = wait(nullptr);
  sleep(1);  // For the relay to pass on the last frames.
  return {};
}

}  // namespace

int Main(std::span<char*> words) {
  const std::string_view verb = words.empty() ? "" : words[0];
  if (verb == "closed" && words.size() == 1) {
    const Result<void> closed = AwaitClosedNetwork();
    Report(closed);
    return closed ? 0 : 1;
  }
  if (verb != "boot" || words.size() != 5 || getpid() != 1 || !IsInitramfs()) {
    Report(Fail(Code::kInvalid, "`guest` is for sandbox providers; see `agentlink --help`"));
    return 2;
  }
  Report(RunMachine({.has_vsock = std::string_view(words[1]) == "vsock",
                     .hostname = words[2],
                     .lifetime = words[3],
                     .processes = std::strtoull(words[4], nullptr, 10)}));
  return reboot(RB_AUTOBOOT);  // Both QEMU and Firecracker exit instead.
}

}  // namespace bulkhead::guest
