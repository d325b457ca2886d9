#pragma once

// The commands that the broker runs in a sandbox, as for `bulkhead exec`.

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <string>

#include "agentlink/supervisor/backlog.h"
#include "agentlink/supervisor/link.h"
#include "agentlink/supervisor/poller.h"
#include "agentlink/supervisor/processes.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

// A command that the broker asked for, with every process that comes of it. Destroying it kills
// them all, unless the command has exited: what that leaves behind belongs to the life.
class CommandProcesses {
 public:
  static constexpr pid_t kEveryProcess = -1;  // Tells Reaped that every process has ended.

  static Result<CommandProcesses> Start(const OpenExec& open);

  CommandProcesses(CommandProcesses&& other) noexcept;
  CommandProcesses& operator=(CommandProcesses&& other) = delete;
  ~CommandProcesses();

  Fd& pipe(StdStream stream) { return child_.pipes[static_cast<size_t>(stream)]; }
  const Fd& pipe(StdStream stream) const { return child_.pipes[static_cast<size_t>(stream)]; }
  bool on_terminal() const { return child_.on_terminal; }

  // Notes that a process has been reaped, and returns whether it was the command.
  bool Reaped(pid_t pid, int exit_code);
  const std::optional<int>& exit_code() const { return exit_code_; }

  void WantDeadline(Poller& poller) const;
  // Kills the processes if the deadline has passed, and returns whether it has just done so.
  bool EnforceDeadline();
  bool timed_out() const { return timed_out_; }

 private:
  CommandProcesses(ChildProcess child, std::optional<Clock::time_point> deadline)
      : child_(std::move(child)), deadline_(deadline) {}

  ChildProcess child_;  // Its pid is 0 once reaped.
  std::optional<Clock::time_point> deadline_;
  std::optional<int> exit_code_;
  bool timed_out_ = false;
};

// The supervisor's end of an exec channel. Destroying it kills a command that is still running.
class RunningCommand {
 public:
  RunningCommand(uint64_t channel, CommandProcesses processes)
      : channel_(channel), processes_(std::move(processes)) {}

  void Take(const Data& input);
  void Take(const Credit& credit) { credit_ += credit.bytes; }
  void Take(const Resize& resize);
  void Reaped(pid_t pid, int exit_code);

  // `room` is whether the link can take more data.
  void Want(Poller& poller, bool room) const;
  // Moves what data can be moved. Returns false once the channel's last frame is sent.
  bool Pump(SupervisorLink& link, bool room);

 private:
  void PumpInput(SupervisorLink& link);
  void PumpOutput(StdStream stream, SupervisorLink& link);

  uint64_t channel_;
  CommandProcesses processes_;
  std::string input_;
  bool input_ended_ = false;
  bool mid_line_ = false;  // The input so far ends in the middle of a line.
  size_t added_ = 0;       // Bytes at the end of input_ that took no credit.
  size_t credit_ = kWindow;
  // What is still to be read of each pipe. It is fixed at the exit, so that a process left in the
  // background cannot hold the channel open.
  std::array<size_t, 3> left_{0, SIZE_MAX, SIZE_MAX};
};

// The commands that belong to the life, and not to a channel. Their output joins the agent's.
class DetachedCommands {
 public:
  explicit DetachedCommands(OutputBacklog& backlog) : backlog_(backlog) {}

  void Add(CommandProcesses processes, const OpenExec& open);
  // Tells each command that a process has been reaped.
  void Reaped(pid_t pid, int exit_code);

  void Want(Poller& poller) const;
  void EnforceDeadlines();
  // Moves a piece of each command's output to the backlog. Returns false if there was none.
  bool TakeOutput();

  uint32_t count() const { return static_cast<uint32_t>(entries_.size()); }

 private:
  struct Entry {
    CommandProcesses processes;
    std::string if_late;  // The line to log if it is killed at its deadline.
  };

  OutputBacklog& backlog_;
  std::list<Entry> entries_;  // A command stays until it has exited, and nothing holds its pipes.
};

}  // namespace bulkhead::supervisor
