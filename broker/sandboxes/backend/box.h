#pragma once

// The sandbox of one life, as the rest of the broker sees it. Every back end implements Box, so
// whoever holds one never needs to know which kind it is. All of it is used on the loop.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "base/time.h"
#include "broker/loop/task.h"
#include "broker/sandboxes/backend/command.h"
#include "broker/sandboxes/backend/ending.h"

namespace bulkhead::sandbox {

// What a box can do. It stays the same for the life of the box.
struct BoxAbilities {
  bool pauses = true;          // If not, SetPaused(true) fails.
  bool shares_volume = true;   // If not, the volume on this host is stale until the box has ended.
  bool measures_cpu = true;    // If not, `idle` cannot tell computing from waiting.
  bool can_hit_limit = false;  // It has a limit that would end it, so CheckLimits is worth asking.
};

// How a box stands at one moment.
struct BoxStatus {
  std::string kind;                    // As a topology names it: "bubblewrap", "e2b".
  std::optional<int32_t> pid;          // Of its first process, while that runs on this host.
  std::optional<std::string> name;     // Under which it is rented, if it is.
  std::optional<Duration> rented_for;  // From its creation until now, or until its destruction.
};

// What a box uses. A figure that could not be measured is missing.
struct BoxUsage {
  std::optional<double> cpu_seconds;
  std::optional<uint64_t> memory;
  std::optional<uint64_t> disk;
};

// One sample of a box's processes, by which idleness is judged.
struct CpuActivity {
  double seconds = 0;
  bool is_working = false;  // At this instant, even if it gets no CPU.
};

// What a box reports. Any of these may be empty, except `ended`. None runs inside a call to the
// box or to its back end, or after `ended`.
struct BoxEvents {
  // The agent's program is running, or the box is ready for commands. It comes at most once, for
  // an adopted box too. It may destroy the Box.
  std::function<void()> started;
  // Exactly once: every process is dead, all output is in the log, and all that the box took from
  // the host is given back. The life's folder keeps the ending, for a broker that crashes before it
  // has stored it, until Sandboxes::Reap. It may destroy the Box.
  std::function<void(const Ending&)> ended;
  // The last SetPaused has taken effect, or failed; is_paused() says how the box was left.
  std::function<void(const Result<void>&)> pause_settled;

  // A program in the box connected to one of LifeSpec::ports. The descriptor is one end of a
  // non-blocking Unix socket pair, through which shutdown and close pass.
  std::function<void(uint16_t port, Fd)> connected;
  // Likewise, a client connected to the agent's socket in a box that cannot see this host's files.
  // `caller` is the box's number for the client's process, or 0.
  std::function<void(uint32_t caller, Fd)> calling;
  // Answers Box::AwaitCaller.
  std::function<void(uint32_t caller)> departed;

  // The agent has ended, in a box that a shutdown of this host would end too. Answers for how long
  // to leave the empty box standing, in case the shutdown's signal is on its way.
  std::function<Duration(const Ending&)> agent_ended;
  // Whether the agent has work that takes no CPU, such as a held message or a call to its model.
  std::function<bool()> is_busy;
  // The agent has done nothing for its `idle`. It comes again after each further such time.
  std::function<void()> idle;
  // The agent is filling the host's disk, and should be paused. Without this, the box is killed.
  std::function<void()> fills_disk;
};

// One start of an agent. Destroying the object leaves the sandbox running, for Sandboxes::Adopt.
// A Promise that a member has returned is kept even if the Box is destroyed first.
class Box {
 public:
  virtual ~Box() = default;

  virtual BoxAbilities abilities() const = 0;
  virtual BoxStatus status() const = 0;

  // Destroys the sandbox, paused or not. It always leads to `ended`: with kKilled, unless the
  // agent had ended by itself. A box that hits a limit kills itself.
  virtual void Kill() = 0;
  // Whether the agent is known to have ended, so that `ended` is on its way.
  virtual bool is_ending() const = 0;
  // Whether a logout or a shutdown of this host is ending the box. This reads two small files.
  virtual bool IsInterrupted() const { return false; }

  // Pauses or resumes the agent and all that it has started. Before `started`, a pause takes effect
  // then. A call that changes is_paused(), or that fails, leads to `pause_settled` or to `ended`.
  virtual void SetPaused(bool paused) = 0;
  // What was last asked for, by this broker or an earlier one, unless that failed.
  virtual bool is_paused() const = 0;
  // Whether `pause_settled` is still to come.
  virtual bool is_settling() const = 0;
  // Someone is about to use the box, so its idle time starts again.
  virtual void NoteActivity() = 0;

  virtual Promise<BoxUsage> Measure() = 0;
  // Gives `cpu_seconds` alone, and is cheap enough to ask often.
  virtual Promise<BoxUsage> MeasureCpu() = 0;
  // Looks now, without waiting for a watch to notice, whether the box has hit a limit. If it has,
  // it is being killed. This may be asked after `ended` too.
  virtual Promise<bool> CheckLimits() = 0;
  // Whether the box is known to have hit a limit, which its ending will name.
  virtual bool has_hit_limit() const { return false; }
  // The broker has stored that many bytes of the agent's artifacts, which count as its writing when
  // the host's disk runs out.
  virtual void NoteUpload(uint64_t /*bytes*/) {}

  // Runs a command in the workspace, with the agent's environment. It may be called before
  // `started`. A missing program exits with 127, and one that cannot be run with 126. With no
  // `argv` the command is bash, or else sh.
  virtual std::unique_ptr<SandboxCommand> Run(std::vector<std::string> argv,
                                              CommandOptions options = {}) = 0;
  // Connects to a server on the box's loopback, and gives a descriptor as `connected` does. It may
  // be called before `started`. `done` runs once, later, even if the Box is destroyed.
  virtual void Dial(uint16_t port, std::function<void(Result<Fd>)> done) = 0;
  // How many commands of Run's, except detached ones, and connections of Dial's are open.
  virtual size_t visitors() const = 0;
  // How many detached commands run, by the supervisor's word. It is known from `started` on.
  virtual size_t detached() const = 0;
  // Leads to `departed` when the process that `calling` numbered has ended, under any broker.
  virtual void AwaitCaller(uint32_t caller) = 0;
};

}  // namespace bulkhead::sandbox
