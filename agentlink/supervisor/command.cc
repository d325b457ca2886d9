#include "agentlink/supervisor/command.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "agentlink/supervisor/pipes.h"

namespace bulkhead::supervisor {

Command::~Command() {
  if (!finished()) kill(-child_.pid, SIGKILL);
}

void Command::Take(const Data& input) {
  input_ += input.data.data;
  input_ended_ |= input.end;
}

void Command::Finish(int exit_code) {
  exit_code_ = exit_code;
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) left_[fd] = Waiting(child_.pipes[fd]);
}

void Command::Wanted(std::vector<pollfd>& wanted) const {
  if (!input_.empty()) wanted.push_back({child_.pipes[STDIN_FILENO].get(), POLLOUT, 0});
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    if (credit_ > 0 && left_[fd] > 0) wanted.push_back({child_.pipes[fd].get(), POLLIN, 0});
  }
}

bool Command::Pump(SupervisorLink& link) {
  PumpInput(link);
  PumpOutput(Stream::kStderr, link);  // First, so that a flood of output cannot hide an error.
  PumpOutput(Stream::kStdout, link);
  if (!exit_code_ || left_[STDOUT_FILENO] > 0 || left_[STDERR_FILENO] > 0) return true;
  link.Send(Exited{channel_, static_cast<uint8_t>(*exit_code_)});
  return false;
}

void Command::PumpInput(SupervisorLink& link) {
  Fd& pipe = child_.pipes[STDIN_FILENO];
  if (!input_.empty()) {
    const ssize_t written = write(pipe.get(), input_.data(), input_.size());
    if (written < 0 && errno == EAGAIN) return;
    const size_t taken = written < 0 ? input_.size() : written;  // Nobody reads it any more.
    input_.erase(0, taken);
    link.Send(Credit{channel_, static_cast<uint32_t>(taken)});
  }
  if (input_.empty() && input_ended_) pipe.Reset();
}

void Command::PumpOutput(Stream stream, SupervisorLink& link) {
  const auto fd = static_cast<size_t>(stream);
  std::string data = ReadSome(child_.pipes[fd], std::min(credit_, left_[fd]));
  credit_ -= data.size();
  left_[fd] = child_.pipes[fd] ? left_[fd] - data.size() : 0;
  if (!data.empty()) link.Send(Data{channel_, stream, {std::move(data)}});
}

}  // namespace bulkhead::supervisor
