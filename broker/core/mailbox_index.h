#pragma once

// The order of the messages in every mailbox. A mailbox is a set of lanes, so that a reader can
// pick a source, and take turns between senders, without reading a backlog. Backlogs are in the
// ledger; memory has only the first few ids of each lane.

#include <functional>
#include <map>
#include <set>

#include "broker/core/context.h"
#include "broker/core/message_record.h"

namespace bulkhead::core {

// What is in one mailbox.
struct MailboxDepth {
  uint64_t ready = 0;    // Could be delivered now.
  uint64_t backlog = 0;  // The ready messages that are in the ledger alone.
  uint64_t held = 0;
  uint64_t messages = 0;  // Ready, held, or backing off.
  uint64_t bytes = 0;
  uint64_t wanting_template = 0;  // The ready messages that ask for a template.
};

// The messages of one kind that one sender sent to one address of a mailbox.
struct LaneName {
  std::string mailbox;
  std::string from;
  std::string to;
  MessageKind kind = MessageKind::kPlain;
  std::optional<std::string> base;
};

class MailboxIndex {
 public:
  explicit MailboxIndex(Context& context);

  // A record is added when it reaches a stage in a mailbox, and removed, unchanged, to leave it.
  void Add(const MessageRecord& record);
  void Remove(const MessageRecord& record);
  // Stores each lane that has changed, once for all the messages of the step.
  void EndStep();

  // Visits each lane that has ready messages, with the first of them and their number.
  using LaneVisitor = std::function<void(const LaneName& lane, MessageId head, uint64_t ready)>;
  void VisitHeads(std::string_view mailbox, const LaneVisitor& visit);

  MailboxDepth DepthOf(std::string_view mailbox) const;
  std::vector<std::string> Occupied() const;

 private:
  struct Lane : LaneName {
    bool empty() const { return ready.empty() && unread == 0; }

    // The lane's backlog: the messages that have never been delivered.
    uint64_t count = 0;
    uint64_t bytes = 0;
    MessageId head;  // No lower id is left. Seeking from here passes no erased rows.

    std::set<MessageId> ready;  // Returned messages, and the start of the backlog.
    uint64_t unread = 0;        // How many of the backlog are not in `ready`.
    MessageId first_unread;     // No id of those is lower than this.

    BH_FIELDS(mailbox, from, to, kind, base, count, bytes, head)
  };
  using Lanes = std::map<std::string, Lane>;  // By the key of their rows.
  struct Mailbox {
    MailboxDepth depth;
    Lanes lanes;
  };
  struct ChangedLane {
    std::string mailbox;
    bool was_stored = false;
  };

  static Lanes::iterator LaneOf(Mailbox& mailbox, const MessageRecord& record);
  void Enqueue(const std::string& key, Lane& lane, const MessageRecord& record);
  void Dequeue(const std::string& key, Lane& lane, const MessageRecord& record);
  void WillChange(const std::string& key, const Lane& lane);
  const Lane* FindLane(std::string_view mailbox, const std::string& key) const;
  void ReadAhead(const std::string& key, Lane& lane) const;

  Context& context_;
  std::map<std::string, Mailbox, std::less<>> mailboxes_;
  std::map<std::string, ChangedLane> changed_;  // In this step, by the key of their rows.
  // The mailbox that was last emptied. It is kept, with a lane, since it is likely to be filled
  // next.
  std::optional<decltype(mailboxes_)::iterator> spare_;
};

}  // namespace bulkhead::core
