#include "agentlink/supervisor/warden.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "agentlink/supervisor/low_ports.h"
#include "agentlink/supervisor/processes.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/spawn.h"
#include "base/units.h"
#include "protocol/wire/codec.h"

namespace bulkhead::supervisor {
namespace {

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

int Guard() {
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
