#include "agentlink/supervisor/commands.h"

#include <sys/ttydefaults.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/format.h"
#include "base/text.h"
#include "protocol/link/command_io.h"

namespace bulkhead::supervisor {
namespace {

constexpr Duration kLongestTimeout = std::chrono::years(100);  // The clock cannot count much more.

Result<ChildProcess> SpawnShell(const ChildOptions& options) {
  for (const char* shell : {"bash", "/bin/bash", "sh", "/bin/sh"}) {
    Result<ChildProcess> child = StartChild({shell}, options);
    if (child || child.error().code != Code::kNotFound) return child;
  }
  return Fail(Code::kNotFound,
              "the sandbox has neither bash nor sh; `exec` and `cp` need no shell");
}

// More than a terminal can hold. Unlike a pipe, a terminal does not say how much is waiting.
constexpr size_t kTerminalBuffer = 128 * kKiB;

}  // namespace

Result<CommandProcesses> CommandProcesses::Start(const OpenExec& open) {
  const ChildOptions options{.terminal = open.terminal, .minded = true};
  BH_ASSIGN(ChildProcess child,
            open.argv.empty() ? SpawnShell(options) : StartChild(AsStrings(open.argv), options));
  if (!open.timeout_ms) return CommandProcesses(std::move(child), std::nullopt);
  return CommandProcesses(std::move(child),
                          Clock::now() + std::min(*open.timeout_ms, kLongestTimeout));
}

CommandProcesses::CommandProcesses(CommandProcesses&& other) noexcept
    : child_(std::exchange(other.child_, {})),
      deadline_(other.deadline_),
      exit_code_(other.exit_code_),
      timed_out_(other.timed_out_) {}

CommandProcesses::~CommandProcesses() {
  if (child_.pid != 0) KillMindedProcesses(child_.pid);
}

bool CommandProcesses::Reaped(pid_t pid, int exit_code) {
  if (child_.pid == 0 || (pid != kEveryProcess && pid != child_.pid)) return false;
  child_.pid = 0;
  deadline_.reset();
  exit_code_ = exit_code;
  return true;
}

void CommandProcesses::WantDeadline(Poller& poller) const {
  if (deadline_) poller.WakeAt(*deadline_);
}

bool CommandProcesses::EnforceDeadline() {
  if (!deadline_ || Clock::now() < *deadline_) return false;
  deadline_.reset();
  timed_out_ = true;
  KillMindedProcesses(child_.pid);
  return true;
}

void RunningCommand::Take(const Data& input) {
  if (input_ended_) return;
  input_ += input.data.data;
  if (!input.data.data.empty()) mid_line_ = !input.data.data.ends_with('\n');
  input_ended_ = input.end;
  if (!input.end || !processes_.on_terminal()) return;
  // A terminal's input cannot be closed. Ctrl-D ends it, but first only ends a line that has begun.
  added_ = mid_line_ ? 2 : 1;
  input_.append(added_, CEOF);
}

void RunningCommand::Take(const Resize& resize) {
  if (processes_.on_terminal()) SetWindowSize(processes_.pipe(StdStream::kStdin), resize.size);
}

void RunningCommand::Reaped(pid_t pid, int exit_code) {
  if (!processes_.Reaped(pid, exit_code)) return;
  left_[STDOUT_FILENO] = processes_.on_terminal()
                             ? kTerminalBuffer
                             : BytesWaiting(processes_.pipe(StdStream::kStdout));
  left_[STDERR_FILENO] = BytesWaiting(processes_.pipe(StdStream::kStderr));
}

void RunningCommand::Want(Poller& poller, bool room) const {
  processes_.WantDeadline(poller);
  if (!input_.empty()) poller.Want(processes_.pipe(StdStream::kStdin).get(), POLLOUT);
  if (!room || credit_ == 0) return;
  if (processes_.exit_code()) return poller.WakeAt({});
  for (const StdStream stream : {StdStream::kStdout, StdStream::kStderr}) {
    poller.Want(processes_.pipe(stream).get(), POLLIN);
  }
}

bool RunningCommand::Pump(SupervisorLink& link, bool room) {
  processes_.EnforceDeadline();
  if (room) {
    // Stderr goes first, so that a flood of output cannot hide an error.
    PumpOutput(StdStream::kStderr, link);
    PumpOutput(StdStream::kStdout, link);
  }
  PumpInput(link);
  const std::optional<int>& exit_code = processes_.exit_code();
  if (!exit_code || left_[STDOUT_FILENO] > 0 || left_[STDERR_FILENO] > 0) return true;
  link.Send(Exited{channel_, static_cast<uint8_t>(*exit_code), processes_.timed_out()});
  return false;
}

void RunningCommand::PumpInput(SupervisorLink& link) {
  Fd& pipe = processes_.pipe(StdStream::kStdin);
  if (!input_.empty()) {
    const ssize_t written = write(pipe.get(), input_.data(), input_.size());
    if (written < 0 && errno == EAGAIN && !HungUp(pipe)) return;
    const size_t taken = written < 0 ? input_.size() : written;  // Nobody reads it any more.
    const size_t credit = std::min(taken, input_.size() - added_);
    added_ -= taken - credit;
    input_.erase(0, taken);
    link.Send(Credit{channel_, static_cast<uint32_t>(credit)});
  }
  if (input_.empty() && input_ended_ && !processes_.on_terminal()) pipe.Reset();
}

void RunningCommand::PumpOutput(StdStream stream, SupervisorLink& link) {
  if (credit_ == 0) return;
  size_t& left = left_[static_cast<size_t>(stream)];
  Fd& pipe = processes_.pipe(stream);
  std::string data = ReadSome(pipe, std::min({credit_, left, link.piece()}));
  credit_ -= data.size();
  left = !pipe || (data.empty() && processes_.exit_code()) ? 0 : left - data.size();
  if (!data.empty()) link.Send(Data{channel_, stream, {std::move(data)}});
}

void DetachedCommands::Add(CommandProcesses processes, const OpenExec& open) {
  processes.pipe(StdStream::kStdin).Reset();
  entries_.push_back(
      {std::move(processes),
       Format("`{}` was killed after its timeout of {}\n", Excerpt(Join(AsStrings(open.argv), " ")),
              FormatDuration(open.timeout_ms.value_or(Duration())))});
}

void DetachedCommands::Reaped(pid_t pid, int exit_code) {
  for (Entry& entry : entries_) entry.processes.Reaped(pid, exit_code);
}

void DetachedCommands::Want(Poller& poller) const {
  for (const Entry& entry : entries_) {
    entry.processes.WantDeadline(poller);
    if (backlog_.full()) continue;
    poller.Want(entry.processes.pipe(StdStream::kStdout).get(), POLLIN);
    poller.Want(entry.processes.pipe(StdStream::kStderr).get(), POLLIN);
  }
}

void DetachedCommands::EnforceDeadlines() {
  for (Entry& entry : entries_) {
    if (entry.processes.EnforceDeadline())
      backlog_.Add(StdStream::kStderr, std::move(entry.if_late));
  }
}

bool DetachedCommands::TakeOutput() {
  bool some = false;
  for (Entry& entry : entries_) {
    for (const StdStream stream : {StdStream::kStdout, StdStream::kStderr}) {
      some |= backlog_.AddFrom(stream, entry.processes.pipe(stream));
    }
  }
  entries_.remove_if([](const Entry& entry) {
    const CommandProcesses& processes = entry.processes;
    return processes.exit_code() && !processes.pipe(StdStream::kStdout) &&
           !processes.pipe(StdStream::kStderr);
  });
  return some;
}

}  // namespace bulkhead::supervisor
