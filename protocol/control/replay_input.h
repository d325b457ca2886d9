#pragma once

// What `bulkhead replay` gives the one instance of a rehearsal.

#include <optional>

#include "protocol/control/events.h"

namespace bulkhead::core {

// Something that the instance once had from the rest of its team. Each part is optional.
struct ReplayInput {
  std::optional<LifeStarted> start;  // The last life must have ended. Its unread mail is dropped.
  std::optional<bool> stop;
  std::optional<wire::Message> mail;
  std::optional<MessageId> cancel;  // Of mail that an earlier cue gave.
  std::optional<Settled> answer;    // Its `id` is that of a request of this session's.
  std::optional<BoardWritten> write;

  BH_FIELDS(start, stop, mail, cancel, answer, write)
};

}  // namespace bulkhead::core
