#pragma once

// The broker on which `doctor` runs its checks, in a scratch home of its own.

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "agentlink/channel/channel.h"
#include "base/path.h"
#include "broker/keeper/keeper.h"
#include "frontends/cli/interruption.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {

// Runs one session of one agent at a time. Every wait is bounded, and fails with kCancelled at
// Ctrl-C.
class ScratchBroker {
 public:
  // The scratch home is within the real one, so that it has the same file system. This changes
  // $BULKHEAD_HOME, so call it before any thread starts.
  static Result<std::unique_ptr<ScratchBroker>> Open();
  // Stops the broker and removes all that it made.
  ~ScratchBroker();

  // An empty folder, which paths in a topology are relative to.
  fs::path folder() const { return scratch_ / "files"; }

  struct Trial {
    std::string script;  // For `sh -e`.
    std::string keys;    // More keys of the agent, as in "limits: {cpus: 1}".
    std::string top;     // More lines of the topology.
  };

  // Starts the agent, in place of the last.
  Result<void> Start(const Trial& trial);
  Result<control::AgentInfo> AwaitEnd();
  Result<std::string> Output();

  // Calls `ready` at each `interval` until it is true. `what` starts the error if it never is.
  Result<void> Until(std::string_view what, Duration interval,
                     const std::function<Result<bool>()>& ready) const;

  template <class Op>
  Result<typename Op::Answer> Call(const Op& op) {
    BH_ASSIGN(const agentlink::Answered answered, Await(channel_->Start(op), Op::kOp));
    return answered.template As<typename Op::Answer>();
  }

 private:
  ScratchBroker(fs::path scratch, Interruption interruption)
      : scratch_(std::move(scratch)), interruption_(interruption) {}

  Result<agentlink::Answered> Await(agentlink::CallId call, std::string_view op);
  Result<void> Close();

  fs::path scratch_;
  Interruption interruption_;
  std::optional<client::Launcher> launcher_;
  std::unique_ptr<agentlink::Channel> channel_;
  bool has_session_ = false;
};

}  // namespace bulkhead::cli
