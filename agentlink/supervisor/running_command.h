#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "agentlink/supervisor/command_processes.h"
#include "agentlink/supervisor/link.h"

namespace bulkhead::supervisor {

// The supervisor's end of an exec channel. Destroying it kills a command that is still running.
class RunningCommand {
 public:
  RunningCommand(uint64_t channel, CommandProcesses family)
      : channel_(channel), family_(std::move(family)) {}

  void Take(const Data& input);
  void Take(const Credit& credit) { credit_ += credit.bytes; }
  void Take(const Resize& resize);
  void Reaped(pid_t pid, int exit_code);

  // `room` is whether the link can take more data.
  void Want(Poller& poller, bool room) const;
  // Moves what can be moved. False once the channel's last frame is sent.
  bool Pump(SupervisorLink& link, bool room);

 private:
  void PumpInput(SupervisorLink& link);
  void PumpOutput(StdStream stream, SupervisorLink& link);

  uint64_t channel_;
  CommandProcesses family_;
  std::string input_;
  bool input_ended_ = false;
  bool mid_line_ = false;  // Of the input.
  size_t added_ = 0;       // Bytes at the end of input_ that took no credit.
  size_t credit_ = kWindow;
  // What is still to be read of each pipe. It is fixed at the exit, so that a process left in the
  // background cannot hold the channel open.
  std::array<size_t, 3> left_{0, SIZE_MAX, SIZE_MAX};
};

}  // namespace bulkhead::supervisor
