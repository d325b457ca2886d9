#pragma once

#include <optional>

#include "agentlink/supervisor/poller.h"
#include "agentlink/supervisor/processes.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

// A command that the broker asked for, with every process that comes of it. Destroying it kills
// them all, unless the command has exited: what that leaves behind belongs to the life.
class CommandProcesses {
 public:
  static constexpr pid_t kEveryProcess = -1;  // For Reaped.

  static Result<CommandProcesses> Start(const OpenExec& open);

  CommandProcesses(CommandProcesses&& other) noexcept;
  CommandProcesses& operator=(CommandProcesses&& other) = delete;
  ~CommandProcesses();

  Fd& pipe(StdStream stream) { return child_.pipes[static_cast<size_t>(stream)]; }
  const Fd& pipe(StdStream stream) const { return child_.pipes[static_cast<size_t>(stream)]; }
  bool on_terminal() const { return child_.on_terminal; }

  // Whether `pid` was the command's.
  bool Reaped(pid_t pid, int exit_code);
  const std::optional<int>& exit_code() const { return exit_code_; }

  void WantDeadline(Poller& poller) const;
  // True when it has just killed them.
  bool KeepDeadline();
  bool timed_out() const { return timed_out_; }

 private:
  CommandProcesses(ChildProcess child, std::optional<Clock::time_point> deadline)
      : child_(std::move(child)), deadline_(deadline) {}

  ChildProcess child_;  // Its pid is 0 once reaped.
  std::optional<Clock::time_point> deadline_;
  std::optional<int> exit_code_;
  bool timed_out_ = false;
};

}  // namespace bulkhead::supervisor
