#pragma once

// Prints, during `bulkhead run`, the agents' output, their failures and restarts, and what waits
// for approval.

#include "agentlink/channel/channel.h"
#include "frontends/cli/agent_lines.h"
#include "frontends/cli/console.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {

// It keeps two calls in flight on a channel that it shares.
class SessionPrinter {
 public:
  SessionPrinter(agentlink::Channel& channel, Console& console,
                 const control::SessionInfo& session);

  // Ignores the answer to any other call on the channel.
  Result<void> OnAnswer(const agentlink::Answered& answered);
  bool stopped() const { return stopped_; }

  // Call once the session has stopped, to print what is left.
  Result<void> Finish();

 private:
  void PrintOutput(const control::Logs::Answer& page);
  Result<void> PrintEvents(const control::Events::Answer& page);
  Result<void> PrintGuardEvent(std::string_view name, const wire::Body& event);
  Result<void> CatchUpOutput(Instant until);
  void Follow();

  agentlink::Channel& channel_;
  Console& console_;
  std::string session_;
  AgentLines lines_;
  std::optional<std::string> output_cursor_;
  std::optional<uint64_t> event_cursor_;
  std::optional<agentlink::CallId> output_call_;
  std::optional<agentlink::CallId> event_call_;
  bool stopped_ = false;
};

}  // namespace bulkhead::cli
