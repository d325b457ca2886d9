#pragma once

// Waits for replies and prints them, for the commands `ask` and `wait`.

#include <vector>

#include "agentlink/cli/shared.h"
#include "protocol/wire/calls.h"

namespace bulkhead::cli {

// Follows the options --json, --into and --any. Each method returns the command's exit code.
class ReplyPrinter {
 public:
  // All three arguments must outlive the printer.
  ReplyPrinter(const CommandCaller& caller, const Arguments& arguments, agentlink::Channel& channel)
      : caller_(caller), arguments_(arguments), channel_(channel) {}

  // Prints the reply, the failure or the timeout of an `ask` that waited.
  Result<int> PrintAnswer(const agentlink::Answered& answered);
  Result<int> Wait(std::vector<wire::MessageId> requests, std::optional<Duration> timeout);
  // Prints the request's output as it comes, and then whatever else its reply has.
  Result<int> Follow(wire::MessageId request, agentlink::Deadline deadline);

 private:
  Result<int> PrintReply(const wire::Reply& reply);
  Result<int> PrintPages(wire::Wait::Answer page);
  Result<int> PrintTimeout(const std::vector<wire::MessageId>& pending,
                           const std::optional<wire::Stall>& stall);
  Error TimedOut(const std::vector<wire::MessageId>& pending,
                 const std::optional<wire::Stall>& stall) const;

  const CommandCaller& caller_;
  const Arguments& arguments_;
  agentlink::Channel& channel_;
  bool several_ = false;  // Several replies are printed, and must be kept apart.
};

}  // namespace bulkhead::cli
