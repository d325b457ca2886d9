#pragma once

#include "agentlink/channel/channel.h"
#include "frontends/cli/agent_lines.h"
#include "frontends/cli/console.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {

// Tells on the console what a session's agents print, and when one fails or restarts, and what
// waits for approval. It keeps two calls in flight on a channel that it shares.
class SessionPrinter {
 public:
  SessionPrinter(agentlink::Channel& channel, Console& console,
                 const control::SessionInfo& session);

  // Does nothing with the answer to somebody else's call.
  Result<void> Hear(const agentlink::Answered& answered);
  bool stopped() const { return stopped_; }

  // Once the session has stopped: tells all that is left.
  Result<void> Finish();

 private:
  void TellOutput(const control::Logs::Answer& page);
  Result<void> TellEvents(const control::Events::Answer& page);
  Result<void> TellGuard(std::string_view name, const wire::Body& event);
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
