// Runs a command under a lock. A process that is killed cannot clean up, so the lock is held by a
// second one, which watches the first, and kills all that the command started before it lets go.

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "agentlink/cli/child.h"
#include "agentlink/cli/shared.h"
#include "agentlink/supervisor/processes.h"
#include "base/format.h"
#include "base/process.h"
#include "protocol/wire/calls.h"

namespace bulkhead::cli {
namespace {

using P = Parameter;

// Makes this process outlive its parent and ignore Ctrl-C. Returns a descriptor that is readable
// once the parent has ended.
Result<Fd> OutliveParent() {
  BH_ASSIGN(Fd parent, WatchProcess(getppid()));
  sigset_t endings;
  sigemptyset(&endings);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&endings, number);
  if (sigprocmask(SIG_BLOCK, &endings, nullptr) != 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
      prctl(PR_SET_PDEATHSIG, 0) != 0) {
    return FailErrno("cannot guard the command");
  }
  return parent;
}

Result<int> HoldAndRun(const CommandCaller& caller, const Arguments& arguments,
                       const wire::Lock& lock, const Launch& launch) {
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_TRY(channel->Call(lock));
  BH_ASSIGN(const Fd parent, OutliveParent());
  BH_ASSIGN(const ChildCommand child, ChildCommand::Start(launch));
  std::array<pollfd, 2> ends = {{{parent.get(), POLLIN, 0}, {child.ended_fd(), POLLIN, 0}}};
  while (poll(ends.data(), ends.size(), -1) < 0) continue;
  if (ends[0].revents != 0) {
    supervisor::KillDescendants();
    return 1;
  }
  const int status = child.Wait();
  // The unlock may wait long for the broker, so this process dies with its parent again.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  BH_TRY(channel->Call(wire::Unlock{lock.board, lock.key}));
  return supervisor::ExitCodeOf(status);
}

Result<int> Lock(const CommandCaller& caller, const Arguments& arguments) {
  wire::Lock lock{.board = arguments.Text("BOARD"), .key = arguments.Text("KEY")};
  BH_ASSIGN(lock.timeout_ms, arguments.FindDuration("--timeout"));
  BH_ASSIGN(lock.cause, CauseOf(caller, arguments));
  Launch launch{.argv = arguments.List("CMD")};
  BH_ASSIGN(launch.program, FindProgram(launch.argv.front()));
  BH_ASSIGN(const pid_t holder, ForkBound());
  if (holder == 0) return HoldAndRun(caller, arguments, lock, launch);
  return supervisor::ExitCodeOf(WaitForChild(holder));
}

}  // namespace

Command LockCommand(const CommandCaller& caller) {
  return caller.Define(
      {.name = "lock",
       .summary = "Run a command while holding a lock",
       .details = "It waits its turn, and passes on the command's exit code. If it is killed, so "
                  "is the command, and the lock is released.",
       .example = "plan main-branch -- git push origin main",
       .parameters = {P::Positional("BOARD", "A board that you may write"),
                      P::Positional("KEY", "The lock's name"),
                      P::Option("--timeout", "D", "How long to wait for the lock, such as 30s"),
                      P::Trailing("CMD", "The program and its arguments")}},
      Lock);
}

}  // namespace bulkhead::cli
