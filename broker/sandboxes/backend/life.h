#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/time.h"
#include "broker/sandboxes/backend/ending.h"
#include "broker/sandboxes/backend/spec.h"
#include "protocol/link/terminal.h"

namespace bulkhead::sandbox {

// These run on the loop, never inside a call of the Life's, and may destroy it.
struct LifeEvents {
  // The agent's program is running, or the sandbox is idle. An adopted life reports it too.
  std::function<void()> started;
  // Exactly once, when every process of the sandbox is dead and all its output is in the log.
  // The life's folder then holds only the ending, for a broker that crashes before it has stored
  // it; Sandboxes::Reap removes that.
  std::function<void(const Ending&)> ended;
  // Something in the sandbox connected to one of LifeSpec::ports. The descriptor is one end of a
  // Unix socket pair, non-blocking, and its other end is the connection: shutdown and close pass
  // through. At most supervisor::kMostAccepted are open, and more wait in the sandbox.
  std::function<void(uint16_t port, Fd)> connected;
  // Likewise, a client connected to the agent's socket in a remote box. `caller` is the box's word
  // for its process, or 0.
  std::function<void(uint32_t caller, Fd)> calling;
  // Answers Life::AwaitCaller.
  std::function<void(uint32_t caller)> departed;
  // The agent of a life on this host has ended so. Answers for how long its empty sandbox is to be
  // left standing, in case a signal from outside is on its way. It must not destroy the Life.
  std::function<Duration(const Ending&)> agent_ended;
};

struct CommandOptions {
  std::optional<supervisor::Terminal> terminal;  // In place of pipes; all output is then `out`.
  std::optional<Duration> timeout;               // Kills it, and every process that came of it.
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

// A command in a sandbox. Destroying it kills the command with every process that came of it, and
// no callback runs afterwards. It may outlast its Life: a command whose sandbox ends exits with 137
// and says why on stderr. Callbacks run on the loop, never inside a call, and may destroy it.
class SandboxCommand {
 public:
  virtual ~SandboxCommand() = default;

  // `taken` runs once the command has room for more input, or has ended. One at a time.
  virtual void Write(std::string data, bool end, std::function<void()> taken) = 0;
  // Waits for output or the exit. A command that is not read is held up. One at a time.
  virtual void Read(std::function<void(ExecOutput)> done) = 0;
  // Does nothing to a command that has no terminal.
  virtual void Resize(supervisor::WindowSize size) = 0;
};

// One start of an agent. Destroying it leaves the sandbox running, for Sandboxes::Adopt.
class Life {
 public:
  virtual ~Life() = default;

  // Always leads to `ended`: with kKilled, unless the agent had ended by itself.
  virtual void Kill() = 0;
  // Whether the agent is known to have ended, so that `ended` is on its way.
  virtual bool is_ending() const = 0;
  // Whether a logout or a shutdown of the host is ending it. This reads two small files.
  virtual bool IsInterrupted() const = 0;
  // Of the sandbox's first process, on the host. Known from `started` until `ended`.
  virtual std::optional<int32_t> pid() const = 0;
  // Runs a command in the workspace, with the agent's environment. It may be called before
  // `started`. A missing program exits with 127, and one that cannot be run with 126. With no
  // `argv` it is bash, or else sh.
  virtual std::unique_ptr<SandboxCommand> Run(std::vector<std::string> argv,
                                              CommandOptions options = {}) = 0;
  // Connects to a server on the sandbox's loopback, and gives a descriptor as `connected` does. It
  // may be called before `started`. `done` runs once, on the loop, even if the Life is destroyed.
  virtual void Dial(uint16_t port, std::function<void(Result<Fd>)> done) = 0;
  // How many commands of Run's, but for detached ones, and connections of Dial's are open.
  virtual size_t visitors() const = 0;
  // How many detached commands run, by the supervisor's word. Known from `started` on.
  virtual size_t detached() const = 0;
  // Leads to `departed` when the process that `calling` numbered has ended, under any broker.
  virtual void AwaitCaller(uint32_t caller) = 0;
};

}  // namespace bulkhead::sandbox
