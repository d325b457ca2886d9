#pragma once

// The way of a message from its sending, through delivery and retries, to its end. It owns the
// messages' contents and the dead letters.
//
// Whether a change is allowed has been decided before any member is called, and each takes a record
// as it is stored.

#include <span>

#include "broker/core/message_table.h"

namespace bulkhead::core {

// What answers a request.
struct ReplyContent {
  wire::Body body;
  std::vector<wire::Attachment> artifacts;
  std::optional<bool> streamed;
};

// A hold that has ended.
struct Release {
  LifeId life{};
  bool failed = false;
  bool finished_work = false;  // Unlike an acknowledgement, which may come before the work.
};

class MessageFlow {
 public:
  MessageFlow(Context& context, uint32_t epoch);

  MessageTable& table() { return table_; }
  const MessageTable& table() const { return table_; }
  MailboxIndex& mailboxes() { return table_.mailboxes(); }
  const MailboxIndex& mailboxes() const { return table_.mailboxes(); }

  // `record` has the kind, the mailbox and what a request needs; the rest comes from `content`.
  MessageId Send(Sent&& content, MessageRecord&& record);
  MessageId Publish(Sent content, std::span<const std::string> mailboxes,
                    std::optional<Chain> chain);
  // A pending message goes on to its mailbox, or to the readers of its topic.
  void LetThrough(const MessageRecord& pending);
  void LetThrough(const MessageRecord& pending, std::span<const std::string> mailboxes);

  wire::Message Deliver(const MessageRecord& record, Delivery delivery);
  wire::Message Read(const MessageRecord& record) const;
  void PassToLife(const MessageRecord& record);
  void Renew(const MessageRecord& record);
  void AddPiece(const MessageRecord& before, std::string_view data);

  // A message's holder settles it, or forwards it as a new request.
  void Settle(const MessageRecord& record, AttemptResult finding, ReplyContent response = {});
  MessageId Forward(const MessageRecord& request, Sent content, MessageRecord next);
  // The attempt failed: the message is tried again, or is a dead letter.
  void Retry(const MessageRecord& record, AttemptResult finding, bool back_off);
  // Puts a held message back at no cost of an attempt, since its holder was not at fault.
  void Return(const MessageRecord& record, std::string why, bool reclaimable = false);
  void Cancel(const MessageRecord& record);
  // The broker ends the message unanswered, yet not as a dead letter. Not for a topic's message
  // with copies.
  void Abort(const MessageRecord& record, AttemptResult finding);
  void MakeDeadLetter(const MessageRecord& record, AttemptResult finding);
  // For a replay: ends a pending request, if there is one, as the recorded request ended. No mail
  // comes of it.
  void AnswerAs(Settled settled);

  // Sends the reply to a request as mail, and gives that mail's id.
  MessageId MailReply(Settled settled, const std::string& to, std::optional<Chain> chain);

  // Ends the back-offs, leases and message timeouts that are due.
  void Tick();

  // How a message ended, while that is kept. Collecting it lets it expire.
  std::optional<Settled> FindSettled(MessageId id) const;
  void Collect(MessageId id);
  bool WasSent(MessageId id) const { return id < next_id_; }

  std::optional<Chain> FindChain(MessageId id) const;

  uint64_t dead_letters() const { return dead_letters_.value(); }
  std::optional<MessageRecord> FindDeadLetter(MessageId id) const;
  void Revive(const MessageRecord& dead_letter);
  void Drop(const MessageRecord& dead_letter);

  void EndStep();
  bool HasJustEnded(MessageId id) const { return just_settled_ && just_settled_->id == id; }
  std::vector<Release> TakeReleases() { return std::exchange(releases_, {}); }

 private:
  enum class Closer { kHolder, kBroker, kDeadLetter };

  MessageId StoreContent(Sent&& content, MessageRecord& record);
  wire::Message Present(const MessageRecord& record, Sent&& content) const;
  std::string StoredContent(const MessageRecord& record) const;
  Settled Summarize(const MessageRecord& record, AttemptResult finding) const;
  void Close(const MessageRecord& record, AttemptResult finding, ReplyContent response,
             Closer closer);
  void Conclude(const MessageRecord& record, Settled settled, std::string_view event);
  void FanOut(const MessageRecord& original, std::span<const std::string> mailboxes);
  void CloseCopy(MessageId original, const Settled& copy);
  void CloseUnread(const MessageRecord& original, AttemptResult finding);
  void TimeOut(const MessageRecord& request, ReplyContent response,
               const std::optional<std::string>& last_words = {});
  ReplyContent StreamedSoFar(const MessageRecord& request) const;
  AttemptResult TimedOut(const MessageRecord& record) const;
  void EndHold(const MessageRecord& record, bool failed, bool finished_work);
  void Expire(const MessageRecord& record);

  const topologies::Queue* QueueOf(const MessageRecord& record) const;
  std::optional<Duration> MessageTimeoutOf(const MessageRecord& record) const;
  std::optional<Instant> HoldDeadline(const MessageRecord& record) const;
  uint32_t AttemptsOf(const MessageRecord& record) const;

  Context& context_;
  MessageTable table_;
  Counter dead_letters_;
  MessageId next_id_;
  std::vector<Release> releases_;
  // These spare the ledger a read: small contents that wait for their first delivery, and the reply
  // that ended a request in this step, unless that is kept until it is collected.
  std::map<MessageId, Sent> recent_contents_;
  std::optional<Settled> just_settled_;
};

}  // namespace bulkhead::core
