#pragma once

#include "protocol/control/events.h"

namespace bulkhead::core {

// In a rehearsal, what one instance once had from the rest of its team. Each part is optional.
struct ReplayInput {
  std::optional<LifeStarted> start;  // Its last life must have ended, and what that left goes.
  std::optional<bool> stop;
  std::optional<wire::Message> mail;
  std::optional<MessageId> cancel;  // Of mail that an earlier cue gave.
  std::optional<Settled> answer;    // Its `id` is that of a request of this session's.
  std::optional<BoardWritten> write;

  BH_FIELDS(start, stop, mail, cancel, answer, write)
};

}  // namespace bulkhead::core
