#pragma once

// Stores the records of the messages that have not ended, and keeps the mailboxes, the holds and
// the deadlines in step with them. The records in flight (at the front, held or returned) are in
// memory too; the rest are in the ledger alone.

#include <map>
#include <set>

#include "broker/core/mailbox_index.h"

namespace bulkhead::core {

// What waits for approval on one link has the bounds of a mailbox, and a name that none can have.
inline std::string WaitingRoomOf(std::string_view from, std::string_view to) {
  return std::string("?").append(AgentOf(from)).append(">").append(AgentOf(to));
}
inline bool IsWaitingRoom(std::string_view name) { return name.starts_with('?'); }

class MessageTable {
 public:
  explicit MessageTable(Context& context);

  std::optional<MessageRecord> Find(MessageId id) const;
  MessageRecord Get(MessageId id) const;  // For a message that must exist.

  // `before` is the record as it is stored.
  void Add(MessageRecord&& record);
  void Replace(const MessageRecord& before, MessageRecord after);
  void Remove(const MessageRecord& before);
  // Stores the records that came to a front in this step, which have mostly been delivered since.
  void EndStep();

  std::vector<MessageId> HeldBy(LifeId life) const;
  size_t CountHeldBy(LifeId life) const;
  std::vector<MessageId> InFlight() const;
  std::optional<std::pair<Instant, MessageId>> NextDue() const;

  uint64_t pending() const { return pending_; }
  MailboxDepth DepthOfWaitingRoom(std::string_view name) const;

  MailboxIndex& mailboxes() { return mailboxes_; }
  const MailboxIndex& mailboxes() const { return mailboxes_; }

 private:
  bool HasRoomAtFront(std::string_view mailbox) const;
  void EraseRow(const MessageRecord& record);
  void Index(MessageRecord&& record);
  void Unindex(const MessageRecord& record);
  void CountPending(const std::string& room, uint64_t size);
  void AddPending(const MessageRecord& record);
  void RemovePending(const MessageRecord& record);

  Context& context_;
  MailboxIndex mailboxes_;
  std::map<MessageId, MessageRecord> in_flight_;
  std::set<MessageId> unstored_;
  std::map<LifeId, std::set<MessageId>> holds_;
  std::set<std::pair<Instant, MessageId>> due_;
  std::map<std::string, MailboxDepth, std::less<>> waiting_rooms_;
  uint64_t pending_ = 0;
};

}  // namespace bulkhead::core
