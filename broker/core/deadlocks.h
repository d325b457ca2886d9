#pragma once

// Finds the waits that will never end, so that one of them can be failed, and warns of those that
// may not end.

#include "broker/core/wait_graph.h"

namespace bulkhead::core {

struct Deadlock {
  uint64_t turn = 0;               // Of the call that must fail.
  std::vector<std::string> cycle;  // Each waits for the next, and the last is the first.
};

class Deadlocks {
 public:
  explicit Deadlocks(const WaitGraph::Parts& parts) : parts_(parts) {}

  // The deadlock, if any, that a call closes by beginning to wait.
  std::optional<Deadlock> ClosedBy(const Call& call);

  // Other changes can close a cycle too. Looking for it after each would slow every message, so
  // they are followed by a sweep, and only while some serial reader waits.
  void NoteChange() {
    if (is_watching_ && !next_sweep_) next_sweep_ = parts_.context.now + kSweepDelay;
  }
  std::optional<Instant> next_sweep() const { return next_sweep_; }
  // Gives one deadlock at most, since breaking it may end the others, and none before next_sweep().
  std::optional<Deadlock> Sweep();

  // Who waits for what: in each cycle, or else in a session where all wait.
  std::vector<std::string> Warnings() const;

 private:
  static constexpr Duration kSweepDelay{250};

  std::optional<std::string> AllWait() const;

  WaitGraph::Parts parts_;
  bool is_watching_ = false;
  std::optional<Instant> next_sweep_;
};

}  // namespace bulkhead::core
