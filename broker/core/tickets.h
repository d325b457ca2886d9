#pragma once

#include <map>
#include <set>

#include "broker/core/mailboxes.h"

namespace bulkhead::core {

// What waits for approval on one link has the bounds of a mailbox, and a name that none can have.
inline std::string WaitingRoomOf(std::string_view from, std::string_view to) {
  return std::string("?").append(AgentOf(from)).append(">").append(AgentOf(to));
}
inline bool IsWaitingRoom(std::string_view name) { return name.starts_with('?'); }

// Stores the tickets, and keeps the mailboxes, the holds and the deadlines in step with them.
// Tickets in flight (at the front, held or returned) are in memory too; the rest are in the ledger
// alone.
class Tickets {
 public:
  explicit Tickets(Context& context);

  std::optional<Ticket> Find(MessageId id) const;
  Ticket Get(MessageId id) const;  // For one that must exist.

  // `before` is the ticket as it is stored.
  void Add(Ticket&& ticket);
  void Replace(const Ticket& before, Ticket after);
  void Remove(const Ticket& before);
  // Stores the tickets that came to a front in this step, which have mostly been delivered since.
  void EndStep();

  std::vector<MessageId> HeldBy(LifeId life) const;
  size_t CountHeldBy(LifeId life) const;
  std::vector<MessageId> InFlight() const;
  std::optional<std::pair<Instant, MessageId>> NextDue() const;

  uint64_t pending() const { return pending_; }
  MailboxDepth DepthOfWaitingRoom(std::string_view name) const;

  Mailboxes& mailboxes() { return mailboxes_; }
  const Mailboxes& mailboxes() const { return mailboxes_; }

 private:
  bool HasRoomAtFront(std::string_view mailbox) const;
  void EraseRow(const Ticket& ticket);
  void Index(Ticket&& ticket);
  void Unindex(const Ticket& ticket);
  void CountPending(const std::string& room, uint64_t size);
  void AddPending(const Ticket& ticket);
  void RemovePending(const Ticket& ticket);

  Context& context_;
  Mailboxes mailboxes_;
  std::map<MessageId, Ticket> in_flight_;
  std::set<MessageId> unstored_;
  std::map<LifeId, std::set<MessageId>> holds_;
  std::set<std::pair<Instant, MessageId>> due_;
  std::map<std::string, MailboxDepth, std::less<>> waiting_rooms_;
  uint64_t pending_ = 0;
};

}  // namespace bulkhead::core
