#pragma once

// Reading a session's journal, one event at a time, as Team::Events gives it.

#include <memory>
#include <optional>
#include <string>

#include "base/result.h"
#include "base/time.h"
#include "protocol/wire/values.h"

namespace bulkhead {

namespace agentlink {
class Channel;
}  // namespace agentlink

// One entry of a session's journal.
struct Event {
  std::string kind;  // "sent", "delivered", "replied" and so on.
  Instant at;
  wire::Body fields;  // A map, as `bulkhead trace --json` prints it. Read it with Unpack.
};

struct EventOptions {
  bool follow = false;    // Goes on until the session stops.
  bool from_end = false;  // Only what happens from now on.
};

// Has a connection of its own, so it may be read in another thread than its Team.
class EventStream {
 public:
  static Result<EventStream> Open(std::unique_ptr<agentlink::Channel> channel,
                                  const EventOptions& options);

  EventStream(EventStream&& other) noexcept;
  EventStream& operator=(EventStream&& other) noexcept;
  ~EventStream();

  // Nothing at the end. After kTimeout, no event is lost to the next call.
  Result<std::optional<Event>> Next(std::optional<Duration> timeout = {});

  // Whether events were passed over because the journal no longer kept them (limits.journal).
  bool trimmed() const;

 private:
  struct State;
  explicit EventStream(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace bulkhead
