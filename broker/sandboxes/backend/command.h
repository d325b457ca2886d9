#pragma once

// A command that runs in a sandbox beside its agent, as for `bulkhead exec` or a template's setup.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/time.h"
#include "protocol/link/command_io.h"

namespace bulkhead::sandbox {

struct CommandOptions {
  std::optional<supervisor::Terminal> terminal;  // In place of pipes; all output is then `out`.
  std::optional<Duration> timeout;               // Kills the command, and all that it started.
  // The command belongs to the life and prints to its log. The SandboxCommand ends once it has
  // started.
  bool detach = false;
};

struct ExecOutput {
  std::string out;
  std::string err;
  std::optional<int32_t> exit_code;  // With the last output; 128 + N for signal N.
  bool timed_out = false;            // With the exit code.
};

// Destroying a SandboxCommand kills the command with every process that came of it, and no callback
// runs afterwards. It may outlast its Box: a command whose sandbox ends exits with 137 and says why
// on stderr. Callbacks run on the loop, never inside a call, and may destroy the SandboxCommand.
class SandboxCommand {
 public:
  virtual ~SandboxCommand() = default;

  // `taken` runs once the command has room for more input, or has ended. One write at a time.
  virtual void Write(std::string data, bool end, std::function<void()> taken) = 0;
  // Waits for output or the exit. A command that is not read is held up. One read at a time.
  virtual void Read(std::function<void(ExecOutput)> done) = 0;
  // Does nothing to a command that has no terminal.
  virtual void Resize(supervisor::WindowSize size) = 0;
};

}  // namespace bulkhead::sandbox
