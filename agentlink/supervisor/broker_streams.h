#pragma once

// Accepts the streams by which brokers reach a remote box, and notices when no broker has been
// heard for the box's lifetime.

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/supervisor/poller.h"
#include "agentlink/supervisor/resumption.h"
#include "base/fd.h"
#include "base/time.h"

namespace bulkhead::supervisor {

// A stream is a candidate until its opening has said which conversation it belongs to.
class BrokerStreams {
 public:
  struct Arrival {
    Fd socket;
    StreamOpening opening;
    bool is_new = false;  // It begins a conversation, and the last one is over.
  };

  BrokerStreams(Fd listener, Duration lifetime);

  void Want(Poller& poller) const;
  // Returns the streams that are to replace the present one, in order.
  std::vector<Arrival> Take(const Poller& poller);
  // Call when the present conversation cannot be resumed.
  void EndConversation() { conversation_ = 0; }

  // Whether it is time to ask the broker for a sign of life.
  bool Beat();
  void NoteHeard() { silent_beats_ = 0; }
  bool is_abandoned() const { return silent_beats_ > beats_in_lifetime_; }

 private:
  struct Candidate {
    Fd socket;
    std::string opening;
  };

  std::optional<Arrival> Admit(Candidate candidate);

  Fd listener_;
  std::deque<Candidate> candidates_;
  uint64_t conversation_ = 0;
  uint64_t attempt_ = 0;
  std::deque<uint64_t> conversations_;  // The last few conversations, which must not begin again.

  // Silence is counted in beats, since a clock runs on while a box is paused.
  int64_t beats_in_lifetime_;
  Duration beat_;
  Clock::time_point next_beat_;
  int64_t silent_beats_ = 0;
};

}  // namespace bulkhead::supervisor
