#pragma once

// Starts or resumes a session, for the commands `run`, `up`, `fork` and `replay`.

#include <optional>
#include <vector>

#include "agentlink/channel/channel.h"
#include "base/cli/command.h"
#include "frontends/cli/console.h"
#include "frontends/cli/interruption.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {

// Returns `file`, followed by the other parameters that `run` and `up` share.
std::vector<Parameter> StartParameters(Parameter file);

struct StartOptions {
  // Checks all that can be checked without a broker.
  static Result<StartOptions> Prepare(const Arguments& arguments);
  // Like Prepare, for a session that is about to be made from another, and so has no name yet.
  static Result<StartOptions> PrepareForCopy(const Arguments& arguments);

  control::Up up;
  std::optional<wire::Ask> ask;  // The opening message, as yet without its attachments.
};

struct StartedSession {
  control::SessionInfo session;
  std::optional<wire::MessageId> request;  // The opening message.
};

// Brings the session up with its opening message queued, and sets `channel` to it. A new session is
// removed again if this fails, or is interrupted while it stores attachments.
Result<StartedSession> StartSession(agentlink::Channel& channel, StartOptions options,
                                    const Arguments& arguments, const Interruption& interruption,
                                    Console& console);

// Returns whether every agent started, and prints the names of those that did not.
bool AllStarted(const control::SessionInfo& session, Console& console);

}  // namespace bulkhead::cli
