#pragma once

// Starts and ends the commands that `lock`, `serve` and `bulkhead join` run.

#include <sys/types.h>

#include <array>
#include <map>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/process.h"
#include "base/result.h"

namespace bulkhead::cli {

// The absolute path of a program, from PATH unless its name has a slash. The error says what to do.
Result<fs::path> FindProgram(const std::string& name);

// Like fork(2), but the child is killed when this thread ends.
Result<pid_t> ForkBound();

struct Launch {
  fs::path program;
  std::vector<std::string> argv;
  std::map<std::string, std::string> env;  // Added to this process's.
  fs::path folder;                         // By default, this process's.
  std::array<int, 3> standard = {0, 1, 2};
  bool own_session = false;  // It then has its own process group too.
};

// A running command. It is killed if this process dies.
class ChildCommand {
 public:
  // Returns once the program has been loaded.
  static Result<ChildCommand> Start(const Launch& launch);

  pid_t pid() const { return pid_; }
  int ended_fd() const { return ended_.get(); }
  bool HasEnded() const;
  int Wait() const { return WaitForChild(pid_); }

  // Ends the command and all that it started, with SIGTERM and a moment later SIGKILL. The command
  // must have its own session, and Wait must follow.
  void Terminate() const;

 private:
  ChildCommand(pid_t pid, Fd ended) : pid_(pid), ended_(std::move(ended)) {}

  pid_t pid_;
  Fd ended_;
};

}  // namespace bulkhead::cli
