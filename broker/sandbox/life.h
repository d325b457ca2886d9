#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "broker/sandbox/ending.h"
#include "broker/sandbox/spec.h"

namespace bulkhead::sandbox {

// These run on the loop, never inside a call of the Life's, and may destroy it.
struct LifeEvents {
  // The agent's program is running, or the sandbox is idle. An adopted life reports it too.
  std::function<void()> started;
  // Exactly once, when every process of the sandbox is dead and all its output is in the log.
  // The life's folder then holds only the ending, for a broker that crashes before it has stored
  // it; Sandboxes::Reap removes that.
  std::function<void(const Ending&)> ended;
};

struct ExecOutput {
  std::string out;
  std::string err;
  std::optional<int32_t> exit_code;  // With the last output; 128 + N for signal N.
};

// A command in a sandbox. Destroying it kills the command, and no callback runs afterwards. It may
// outlast its Life: a command whose sandbox ends exits with 137 and says why on stderr. Callbacks
// run on the loop, never inside a call, and may destroy it.
class Exec {
 public:
  virtual ~Exec() = default;

  // `taken` runs once the command has room for more input, or has ended. One at a time.
  virtual void Write(std::string data, bool end, std::function<void()> taken) = 0;
  // Waits for output or the exit. A command that is not read is held up. One at a time.
  virtual void Read(std::function<void(ExecOutput)> done) = 0;
};

// One start of an agent. Destroying it leaves the sandbox running, for Sandboxes::Adopt.
class Life {
 public:
  virtual ~Life() = default;

  // Always leads to `ended`: with kKilled, unless the agent had ended by itself.
  virtual void Kill() = 0;
  // Of the sandbox's first process, on the host. Known from `started` until `ended`.
  virtual std::optional<int32_t> pid() const = 0;
  // Runs a command in the workspace, with the agent's environment. It may be called before
  // `started`. A missing program exits with 127, and one that cannot be run with 126.
  virtual std::unique_ptr<Exec> Run(std::vector<std::string> argv) = 0;
};

}  // namespace bulkhead::sandbox
