#pragma once

#include <poll.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/supervisor/link.h"
#include "agentlink/supervisor/processes.h"

namespace bulkhead::supervisor {

// The supervisor's end of an exec channel. Destroying it kills a command that is still running,
// with its process group.
class Command {
 public:
  Command(uint64_t channel, Child child) : channel_(channel), child_(std::move(child)) {}
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  ~Command();

  pid_t pid() const { return child_.pid; }

  void Take(const Data& input);
  void Grant(size_t bytes) { credit_ += bytes; }
  // Its process was reaped.
  void Finish(int exit_code);
  bool finished() const { return exit_code_.has_value(); }

  // Adds what Pump is waiting for.
  void Wanted(std::vector<pollfd>& wanted) const;
  // Moves what can be moved. False once the channel's last frame is sent.
  bool Pump(SupervisorLink& link);

 private:
  void PumpInput(SupervisorLink& link);
  void PumpOutput(Stream stream, SupervisorLink& link);

  uint64_t channel_;
  Child child_;
  std::string input_;
  bool input_ended_ = false;
  size_t credit_ = kWindow;
  // What is still to be read of each pipe. It is fixed at the exit, so that a process left in the
  // background cannot hold the channel open.
  std::array<size_t, 3> left_{0, SIZE_MAX, SIZE_MAX};
  std::optional<int> exit_code_;
};

}  // namespace bulkhead::supervisor
