#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "base/result.h"
#include "protocol/wire/messages.h"

namespace bulkhead::cli {

using Awaited = std::set<wire::MessageId>;

// The ids in a file such as $AGENTLINK_DEFER, one a line. A missing file has none.
Result<Awaited> ReadAwaited(const std::filesystem::path& file);

// The messages that `serve` keeps holding until replies to the command's own requests have come.
// What each waits for is also in a file, so that one that comes again, as after `down`, goes on
// waiting instead of being worked on twice.
class Deferrals {
 public:
  explicit Deferrals(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Whether a message that has just been received was deferred before, and so is again.
  bool Readopt(const wire::Message& message);

  // The deferred message that waits for this reply, if any.
  std::optional<wire::MessageId> WaitingFor(const wire::Message& reply) const;
  // The reply's content under the name of that message, whose work it carries on.
  wire::Message Continuation(wire::MessageId deferred, wire::Message reply) const;

  // After a run for `message`, which has dealt with the reply that it had. True if the message
  // still waits for any.
  bool Update(const wire::Message& message, Awaited more);
  void Forget(wire::MessageId message);

 private:
  struct Deferral {
    bool request = false;
    uint32_t attempt = 0;
    Awaited awaited;
  };

  std::filesystem::path folder_;
  std::map<wire::MessageId, Deferral> deferred_;
};

}  // namespace bulkhead::cli
