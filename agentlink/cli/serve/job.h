#pragma once

// One run of the served command, for one message.

#include <optional>
#include <string>
#include <vector>

#include "agentlink/channel/channel.h"
#include "agentlink/cli/serve/command_output.h"
#include "base/path.h"

namespace bulkhead::cli {

// The name, in a message's folder, of the file that $AGENTLINK_DEFER names.
inline constexpr std::string_view kDeferFile = "defer";

struct ServeOptions {
  fs::path program;  // Relative only when it is to come with the attachments.
  std::vector<std::string> argv;
  std::optional<std::string> to;
  bool cd = false;
  bool stream = false;
  bool unsafe_symlinks = false;
  size_t max_body = 0;
};

struct JobOutcome {
  std::optional<int32_t> exit_code;  // Exactly one of `exit_code` and `signal` is set.
  std::optional<int32_t> signal;
  std::string stderr_tail;  // Printable.
  bool streamed = false;
  bool timed_out =
      false;  // It was stopped at its message_timeout, and its asker awaits its output.
  // Why the message was no longer held when the command ended, which leaves nothing to settle.
  std::optional<wire::Ended> released;
};

// Fetches the attachments into `folder`/in, and runs the command to its end, or until the message
// is taken away. Its stdout goes to `capture`, or without one to the agent's log.
Result<JobOutcome> RunJob(agentlink::Channel& channel, const ServeOptions& options,
                          const wire::Message& message, const fs::path& folder, Capture* capture);

}  // namespace bulkhead::cli
