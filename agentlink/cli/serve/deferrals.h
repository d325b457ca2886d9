#pragma once

// The messages that `serve` keeps holding until the replies to its command's own requests have
// come.

#include <map>
#include <optional>
#include <set>

#include "base/path.h"
#include "base/result.h"
#include "protocol/wire/messages.h"

namespace bulkhead::cli {

using Awaited = std::set<wire::MessageId>;

// The ids in a file such as $AGENTLINK_DEFER, one a line. A missing file has none.
Result<Awaited> ReadAwaited(const fs::path& file);

// What each message waits for is also kept in a file. So a message that is delivered again, as
// after `down`, goes on waiting instead of being worked on twice.
class Deferrals {
 public:
  explicit Deferrals(fs::path folder) : folder_(std::move(folder)) {}

  // Returns whether a message that has just been received was deferred before, and if so defers it
  // again.
  bool Readopt(const wire::Message& message);

  // The deferred message that waits for this reply, if any.
  std::optional<wire::MessageId> WaitingFor(const wire::Message& reply) const;
  // Returns `reply` under the id of the deferred message, whose work it carries on.
  wire::Message Continuation(wire::MessageId deferred, wire::Message reply) const;

  // Call after the command has run for `message`. Adds the requests in `more`, and returns whether
  // the message still waits for any reply.
  bool Update(const wire::Message& message, Awaited more);
  void Forget(wire::MessageId message);

 private:
  struct Deferral {
    bool request = false;
    uint32_t attempt = 0;
    Awaited awaited;
  };

  fs::path folder_;
  std::map<wire::MessageId, Deferral> deferred_;
};

}  // namespace bulkhead::cli
