#pragma once

// Stalls: tells those who wait that a paused agent or a spent budget is why. It does nothing while
// no instance is paused.

#include "broker/core/budgets.h"
#include "broker/core/locks.h"

namespace bulkhead::core {

// Finds the paused agent, if there is one, that a call waits for: directly, or through the waits of
// the agents between them. One search remembers what it has seen, so it is for one instant only.
class StallSearch {
 public:
  struct Parts {
    const Context& context;
    const MessageFlow& flow;
    const Roster& roster;
    const Budgets& budgets;
    const Locks& locks;
    std::string session;
  };

  explicit StallSearch(const Parts& parts) : parts_(parts) {}

  std::optional<wire::Stall> Of(const Call& call) { return Explain(PathOfCall(call)); }
  std::optional<wire::Stall> Of(MessageId message) { return Explain(PathOfMessage(message)); }

  // Whether the search has looked up as many messages as it may, and so finds nothing more.
  bool is_exhausted() const { return lookups_left_ == 0; }

 private:
  // Starts with the paused instance, and each of the others waits for the one before it. Empty if
  // nothing is paused on the way.
  using Path = std::vector<const Instance*>;

  Path PathOfCall(const Call& call);
  Path PathOfMessage(MessageId id);
  Path PathOfWork(LifeId life, std::optional<MessageId> message);
  Path PathOfWaits(LifeId life, std::optional<MessageId> message);
  Path PathOfMailbox(const std::string& mailbox);
  Path PathOfReader(const Instance& reader);
  const std::multimap<MessageId, MessageId>& MailedRequestsByCause();
  std::optional<wire::Stall> Explain(const Path& path) const;

  const Parts& parts_;
  std::map<std::pair<LifeId, std::optional<MessageId>>, Path> works_;
  std::map<std::string, Path> mailboxes_;
  std::optional<std::multimap<MessageId, MessageId>> mailed_requests_;
  size_t lookups_left_ = 2048;
  size_t depth_ = 0;
};

class Stalls {
 public:
  Stalls(Context& context, StallSearch::Parts parts)
      : context_(context), parts_(std::move(parts)) {}

  std::optional<wire::Stall> Of(MessageId message) const;
  // Adds the reason to the failure of a call whose time has passed.
  void ExplainTimeout(const Call& call, wire::Failure& failure) const;

  // Any change may stall a call, so it is soon followed by a sweep.
  void NoteChange() {
    if (!context_.may_have_paused) return;
    changed_in_sweep_ |= swept_turn_ != 0;
    if (!next_sweep_) next_sweep_ = context_.now + kSweepDelay;
  }
  std::optional<Instant> next_sweep() const { return next_sweep_; }
  // The notices that are news to the calls that asked for them. None before next_sweep().
  std::vector<Outgoing> Sweep();

 private:
  static constexpr Duration kSweepDelay{250};

  bool IsAnyPaused() const;

  Context& context_;
  StallSearch::Parts parts_;
  std::optional<Instant> next_sweep_;
  uint64_t swept_turn_ = 0;  // The last call of a sweep that could not look at them all.
  bool changed_in_sweep_ = false;
};

}  // namespace bulkhead::core
