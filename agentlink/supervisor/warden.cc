#include "agentlink/supervisor/warden.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/nsfs.h>
#include <linux/sched.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "agentlink/supervisor/processes.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/result.h"
#include "base/spawn.h"
#include "base/units.h"
#include "protocol/wire/codec.h"

namespace bulkhead::supervisor {
namespace {

// False where there is no such call: before Linux 5.7, and under a container's seccomp filter.
bool ContinueAsCopyIn(const Fd& cgroup) {
  clone_args arguments{.flags = CLONE_INTO_CGROUP | CLONE_PARENT,
                       .cgroup = static_cast<uint64_t>(cgroup.get())};
  const auto copy = syscall(SYS_clone3, &arguments, sizeof arguments);
  if (copy > 0) _exit(0);
  if (copy == 0) setsid();
  return copy == 0;
}

// Moving another process into a cgroup makes the kernel wait for every CPU, which takes about
// 10 ms. A thread that moves itself under cgroups v1, and a process that is born in its cgroup
// under v2, do not wait.
Result<void> JoinCgroup(const std::string& path) {
  BH_ASSIGN(const Fd cgroup, Open(path, O_PATH | O_DIRECTORY));
  Fd members(openat(cgroup.get(), "tasks", O_WRONLY | O_CLOEXEC));  // Only v1 has this file.
  if (!members) {
    if (ContinueAsCopyIn(cgroup)) return {};
    members = Fd(openat(cgroup.get(), "cgroup.procs", O_WRONLY | O_CLOEXEC));
  }
  if (!members || write(members.get(), "0", 1) != 1) {
    return FailErrno("cannot join the cgroup {}", path);
  }
  return {};
}

// Returns in a process that is in each of the `cgroups` folders, and has sent its pid_t on
// `report`. That is the caller, or a copy with the same parent, in which case the caller has
// exited. The process must have one thread.
Result<void> JoinCgroups(const std::vector<std::string>& cgroups, int report) {
  for (const std::string& path : cgroups) BH_TRY(JoinCgroup(path));
  const pid_t pid = getpid();
  return WriteAll(report, {reinterpret_cast<const char*>(&pid), sizeof pid});
}

// Returns our end of a connection whose other end is `theirs`.
Result<Fd> ConnectAt(int theirs) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    return FailErrno("cannot make a socket");
  BH_CHECK(ends[0] == theirs);
  const Fd low(ends[1]);
  Fd ours(fcntl(low.get(), F_DUPFD_CLOEXEC, kBlockFd + 2));
  if (!ours) return FailErrno("cannot make a socket");
  return ours;
}

Result<void> EnterNetworkOf(const Fd& info) {
  constexpr std::string_view kField = "\"child-pid\":";
  BH_ASSIGN(const std::string json, ReadAll(info.get(), 64 * kKiB));
  const size_t at = json.find(kField);
  if (at == std::string::npos) return Fail(Code::kFailed, "bubblewrap made no sandbox");
  const auto pid = std::strtol(json.c_str() + at + kField.size(), nullptr, 10);
  BH_ASSIGN(const Fd network, Open(Format("/proc/{}/ns/net", pid), O_RDONLY));
  // Joining fails for the user namespace that we are in, so this is never the host's network.
  const Fd owner(ioctl(network.get(), NS_GET_USERNS));
  if (setns(owner.get(), CLONE_NEWUSER) != 0 || setns(network.get(), CLONE_NEWNET) != 0) {
    return FailErrno("cannot enter the sandbox's network");
  }
  return {};
}

Result<void> SetFirstPort(const Fd& info) {
  BH_TRY(EnterNetworkOf(info));
  BH_ASSIGN(const Fd setting, Open("/proc/sys/net/ipv4/ip_unprivileged_port_start", O_WRONLY));
  return WriteAll(setting.get(), "0");
}

// Lets a sandbox listen on ports below 1024. Nothing inside has the capability for that, so its
// network namespace is set to ask for none, which only a process outside can do.
//
// Opens kInfoFd and kBlockFd, which must be the lowest free descriptors, and leaves a child that
// does the rest once bubblewrap has started. If the host refuses, the low ports stay closed.
Result<void> OpenLowPorts() {
  BH_ASSIGN(const Fd info, ConnectAt(kInfoFd));
  BH_ASSIGN(const Fd block, ConnectAt(kBlockFd));
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot start a process");
  if (child > 0) return {};
  close(kInfoFd);
  close(kBlockFd);
  _exit(SetFirstPort(info) ? 0 : 1);  // Which closes `block`, and so lets the sandbox go on.
}

// Two overlays on one folder would damage it, and an agent could undo the places made in it.
Result<void> HoldUntilExit(const std::string& lock, int lowest_fd) {
  BH_ASSIGN(const Fd file, Open(lock, O_RDONLY | O_CREAT));
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Fail(Code::kConflict, "its volume is in use by another sandbox; try again");
  }
  if (fcntl(file.get(), F_DUPFD_CLOEXEC, lowest_fd) < 0) return FailErrno("cannot hold {}", lock);
  return {};
}

Result<void> Become(const SandboxUser& user, const std::vector<Staged>& mounts) {
  if (setgroups(0, nullptr) != 0 || setresgid(user.gid, user.gid, user.gid) != 0 ||
      setresuid(user.uid, user.uid, user.uid) != 0) {
    return FailErrno("cannot become user {} (the config file's sandbox_uid)", user.uid);
  }
  for (const Staged& staged : mounts) {
    if (staged.from && access(staged.at.c_str(), R_OK) != 0) {
      return Fail(Code::kDenied,
                  "{} cannot be read by user {}, which a root broker's sandboxes run as; "
                  "open it with chmod -R o+rX",
                  *staged.from, user.uid);
    }
  }
  return {};
}

// They take the descriptors from kFirstInputFd on, and stay open across exec.
Result<std::vector<Fd>> OpenInputs(const std::vector<std::string>& contents) {
  std::vector<Fd> inputs;
  for (const std::string& content : contents) {
    Fd& input = inputs.emplace_back(memfd_create("input", 0));
    if (input && input.get() < kFirstInputFd)
      input.Reset(fcntl(input.get(), F_DUPFD, kFirstInputFd));
    const int fd = input.get();
    if (fd < 0) return FailErrno("cannot make a file in memory");
    BH_CHECK(fd == kFirstInputFd + static_cast<int>(inputs.size()) - 1);
    BH_TRY(WriteAll(fd, content));
    lseek(fd, 0, SEEK_SET);
  }
  return inputs;
}

Result<pid_t> StartCommand(const WardenPlan& plan) {
  BH_ASSIGN(const std::vector<Fd> inputs, OpenInputs(plan.inputs));
  return Spawn({.argv = plan.argv});
}

// The steps of a start, in the order that they need.
Result<pid_t> Launch() {
  // A broker that died before it recorded us sends no whole plan, and so nothing starts.
  BH_ASSIGN(const std::string packed, ReadAll(kPlanFd, 64 * kMiB));
  BH_ASSIGN(const WardenPlan plan, wire::Decode<WardenPlan>(packed));
  if (plan.argv.empty()) return Fail(Code::kInvalid, "the plan has no command");
  dup2(STDOUT_FILENO, kPlanFd);
  umask(022);
  if (chdir("/") != 0) return FailErrno("cannot enter /");
  if (plan.lock) {
    BH_TRY(HoldUntilExit(*plan.lock, kFirstInputFd + static_cast<int>(plan.inputs.size())));
  }
  // While we can still reach into folders that are closed to the sandbox's user.
  if (!plan.staged.empty()) BH_TRY(Stage(plan.staged, plan.user));
  // Before bubblewrap, which would otherwise map the sandbox's user to the host's root.
  if (plan.user) BH_TRY(Become(*plan.user, plan.staged));
  // After that, since a change of user clears it.
  if (plan.parent && (prctl(PR_SET_PDEATHSIG, SIGTERM) != 0 || getppid() != *plan.parent)) {
    return Fail(Code::kCancelled, "the broker has ended");
  }
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return FailErrno("cannot become a subreaper");
  if (!plan.opens_low_ports) return StartCommand(plan);
  BH_TRY(OpenLowPorts());
  const std::array<Fd, 2> passed = {Fd(kInfoFd), Fd(kBlockFd)};
  return StartCommand(plan);
}

// Reaps every child that has ended, and gives the status of `command` if that was among them.
std::optional<int> Reap(pid_t command) {
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(-1, &status, WNOHANG)) > 0 && ended != command) continue;
  return ended == 0 ? std::nullopt : std::optional(status);
}

bool IsStopSignal(int number) { return number == SIGTERM || number == SIGHUP; }

void ReportInterruption() { static_cast<void>(WriteAll(STDERR_FILENO, kInterruptedLine)); }

void ReportIfFromOutside(const siginfo_t& signal) {
  const bool is_brokers = signal.si_code == SI_QUEUE && signal.si_value.sival_int == kFromBroker;
  if (IsStopSignal(signal.si_signo) && !is_brokers) ReportInterruption();
}

// Returns the command's status, once it has ended or we have been told to end it.
int AwaitCommand(pid_t command, const sigset_t& signals) {
  for (siginfo_t signal{}; !IsStopSignal(signal.si_signo);) {
    if (sigwaitinfo(&signals, &signal) < 0) continue;
    ReportIfFromOutside(signal);
    if (const std::optional<int> status = Reap(command)) return *status;
  }
  // A command that another signal is already killing keeps that one as its status.
  int status = 0;
  kill(command, SIGKILL);
  waitpid(command, &status, 0);
  return status;
}

}  // namespace

int Guard(const std::vector<std::string>& cgroups) {
  const Result<void> joined = cgroups.empty() ? Result<void>() : JoinCgroups(cgroups, kPlanFd);
  if (!joined) {
    std::fprintf(stderr, "%s\n", joined.error().message.c_str());
    return 1;
  }
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&signals, number);
  sigprocmask(SIG_SETMASK, &signals, nullptr);

  const Result<pid_t> command = Launch();
  if (command) {
    close(kListenerFd);
    // Bubblewrap turns a signal that killed something inside the sandbox into an exit code.
    const int status = AwaitCommand(*command, signals);
    if (WIFSIGNALED(status) && IsStopSignal(WTERMSIG(status))) ReportInterruption();
    KillDescendants();
  } else {
    std::fprintf(stderr, "%s\n", command.error().message.c_str());
  }
  const timespec no_wait{};
  for (siginfo_t late{}; sigtimedwait(&signals, &late, &no_wait) > 0;) ReportIfFromOutside(late);
  return command ? 0 : 1;
}

}  // namespace bulkhead::supervisor
