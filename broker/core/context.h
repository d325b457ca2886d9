#pragma once

// What every part of one session's core works with: the ledger, the topology's rules, the time and
// the waiting calls.

#include "base/limits.h"
#include "broker/core/policy.h"
#include "broker/core/tables.h"
#include "broker/core/waits.h"

namespace bulkhead::core {

struct Context {
  template <class Event>
  std::string EncodeEvent(const Event& event, std::string_view name) const {
    return wire::Encode(EventHeader{name, date}, event);
  }
  template <class Event>
  void Record(const Event& event) {
    ledger.Record(EncodeEvent(event, Event::kEvent));
  }
  template <class About>
  void Raise(SignalKind kind, const About& about) {
    waits.Raise(SignalOf(kind, about));
  }

  storage::Ledger ledger;
  Policy policy;
  Limits limits;
  size_t front_size = 0;
  Instant now;                                   // By the clock that deadlines follow.
  std::optional<std::string> replayed_instance;  // As in Session::Options.
  Waits waits;
  Instant date = now;            // By the wall clock, for the journal.
  bool may_have_paused = false;  // False only if no instance is paused.
};

inline void KeepEarlier(std::optional<Instant>& earliest, std::optional<Instant> other) {
  if (other && (!earliest || *other < *earliest)) earliest = other;
}

}  // namespace bulkhead::core
