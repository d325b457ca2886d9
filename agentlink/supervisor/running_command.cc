#include "agentlink/supervisor/running_command.h"

#include <sys/ttydefaults.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "agentlink/supervisor/pipes.h"

namespace bulkhead::supervisor {
namespace {

// More than a terminal can hold. Unlike a pipe, it does not tell how much it does.
constexpr size_t kTerminalBuffer = 128 * kKiB;

}  // namespace

void RunningCommand::Take(const Data& input) {
  if (input_ended_) return;
  input_ += input.data.data;
  if (!input.data.data.empty()) mid_line_ = !input.data.data.ends_with('\n');
  input_ended_ = input.end;
  if (!input.end || !family_.on_terminal()) return;
  // A terminal's input cannot be closed. Ctrl-D ends it, but first only ends a line that has begun.
  added_ = mid_line_ ? 2 : 1;
  input_.append(added_, CEOF);
}

void RunningCommand::Take(const Resize& resize) {
  if (family_.on_terminal()) SetWindowSize(family_.pipe(StdStream::kStdin), resize.size);
}

void RunningCommand::Reaped(pid_t pid, int exit_code) {
  if (!family_.Reaped(pid, exit_code)) return;
  left_[STDOUT_FILENO] =
      family_.on_terminal() ? kTerminalBuffer : Waiting(family_.pipe(StdStream::kStdout));
  left_[STDERR_FILENO] = Waiting(family_.pipe(StdStream::kStderr));
}

void RunningCommand::Want(Poller& poller, bool room) const {
  family_.WantDeadline(poller);
  if (!input_.empty()) poller.Want(family_.pipe(StdStream::kStdin).get(), POLLOUT);
  if (!room || credit_ == 0) return;
  if (family_.exit_code()) return poller.WakeAt({});
  for (const StdStream stream : {StdStream::kStdout, StdStream::kStderr}) {
    poller.Want(family_.pipe(stream).get(), POLLIN);
  }
}

bool RunningCommand::Pump(SupervisorLink& link, bool room) {
  family_.KeepDeadline();
  if (room) {
    PumpOutput(StdStream::kStderr, link);  // First, so that a flood of output cannot hide an error.
    PumpOutput(StdStream::kStdout, link);
  }
  PumpInput(link);
  const std::optional<int>& exit_code = family_.exit_code();
  if (!exit_code || left_[STDOUT_FILENO] > 0 || left_[STDERR_FILENO] > 0) return true;
  link.Send(Exited{channel_, static_cast<uint8_t>(*exit_code), family_.timed_out()});
  return false;
}

void RunningCommand::PumpInput(SupervisorLink& link) {
  Fd& pipe = family_.pipe(StdStream::kStdin);
  if (!input_.empty()) {
    const ssize_t written = write(pipe.get(), input_.data(), input_.size());
    if (written < 0 && errno == EAGAIN && !HungUp(pipe)) return;
    const size_t taken = written < 0 ? input_.size() : written;  // Nobody reads it any more.
    const size_t credit = std::min(taken, input_.size() - added_);
    added_ -= taken - credit;
    input_.erase(0, taken);
    link.Send(Credit{channel_, static_cast<uint32_t>(credit)});
  }
  if (input_.empty() && input_ended_ && !family_.on_terminal()) pipe.Reset();
}

void RunningCommand::PumpOutput(StdStream stream, SupervisorLink& link) {
  if (credit_ == 0) return;
  size_t& left = left_[static_cast<size_t>(stream)];
  Fd& pipe = family_.pipe(stream);
  std::string data = ReadSome(pipe, std::min({credit_, left, link.piece()}));
  credit_ -= data.size();
  left = !pipe || (data.empty() && family_.exit_code()) ? 0 : left - data.size();
  if (!data.empty()) link.Send(Data{channel_, stream, {std::move(data)}});
}

}  // namespace bulkhead::supervisor
