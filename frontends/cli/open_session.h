#pragma once

// How `run` and `up` begin.

#include <optional>
#include <vector>

#include "agentlink/channel/channel.h"
#include "base/cli/command.h"
#include "frontends/cli/console.h"
#include "frontends/cli/interruption.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {

// `file`, and then the other parameters that the two commands share.
std::vector<Parameter> OpeningParameters(Parameter file);

struct OpeningOptions {
  // Checks all that can be checked without a broker.
  static Result<OpeningOptions> Prepare(const Arguments& arguments);
  // The same for a session that is about to be made from another, and so has no name yet.
  static Result<OpeningOptions> PrepareForCopy(const Arguments& arguments);

  control::Up up;
  std::optional<wire::Ask> ask;  // The opening message, as yet without its attachments.
};

struct Opened {
  control::SessionInfo session;
  std::optional<wire::MessageId> request;  // The opening message.
};

// Brings the session up with its opening message queued, and sets `channel` to it. A new session is
// removed again if this fails, or is interrupted while it stores attachments.
Result<Opened> OpenSession(agentlink::Channel& channel, OpeningOptions opening,
                           const Arguments& arguments, const Interruption& interruption,
                           Console& console);

// Names those that "could not start" or "could not get a sandbox".
bool AllStarted(const control::SessionInfo& session, Console& console);

}  // namespace bulkhead::cli
