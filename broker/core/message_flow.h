#pragma once

#include <span>

#include "broker/core/tickets.h"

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

// The way of a message from its sending to its end. Whether a change is allowed has been decided
// before any of these is called, and each takes a ticket as it is stored.
class MessageFlow {
 public:
  MessageFlow(Context& context, uint32_t epoch);

  Tickets& tickets() { return tickets_; }
  const Tickets& tickets() const { return tickets_; }
  Mailboxes& mailboxes() { return tickets_.mailboxes(); }
  const Mailboxes& mailboxes() const { return tickets_.mailboxes(); }

  // `ticket` has the kind, the mailbox and what a request needs; the rest comes from `content`.
  MessageId Send(Sent&& content, Ticket&& ticket);
  MessageId Publish(Sent content, std::span<const std::string> mailboxes,
                    std::optional<Chain> chain);
  // A pending message goes on to its mailbox, or to the readers of its topic.
  void LetThrough(const Ticket& pending);
  void LetThrough(const Ticket& pending, std::span<const std::string> mailboxes);

  wire::Message Deliver(const Ticket& ticket, Delivery delivery);
  wire::Message Read(const Ticket& ticket) const;
  void PassToLife(const Ticket& ticket);
  void Renew(const Ticket& ticket);
  void AddPiece(const Ticket& before, std::string_view data);

  // By its holder.
  void Settle(const Ticket& ticket, AttemptResult finding, ReplyContent response = {});
  MessageId Forward(const Ticket& request, Sent content, Ticket next);
  // The attempt failed: the message is tried again, or is a dead letter.
  void Retry(const Ticket& ticket, AttemptResult finding, bool back_off);
  // Through no fault of its holder's, so at no cost of an attempt.
  void Return(const Ticket& ticket, std::string why, bool reclaimable = false);
  void Cancel(const Ticket& ticket);
  // The broker ends it, unanswered and yet no dead letter. Not for a topic's message with copies.
  void Abort(const Ticket& ticket, AttemptResult finding);
  void MakeDeadLetter(const Ticket& ticket, AttemptResult finding);
  // Ends a pending request, if there is one, just as another once ended. No mail comes of it.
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
  std::optional<Ticket> FindDeadLetter(MessageId id) const;
  void Revive(const Ticket& dead_letter);
  void Drop(const Ticket& dead_letter);

  void EndStep();
  bool HasJustEnded(MessageId id) const { return just_settled_ && just_settled_->id == id; }
  std::vector<Release> TakeReleases() { return std::exchange(releases_, {}); }

 private:
  enum class Closer { kHolder, kBroker, kBurial };

  MessageId StoreContent(Sent&& content, Ticket& ticket);
  wire::Message Present(const Ticket& ticket, Sent&& content) const;
  std::string StoredContent(const Ticket& ticket) const;
  Settled Summarize(const Ticket& ticket, AttemptResult finding) const;
  void Close(const Ticket& ticket, AttemptResult finding, ReplyContent response, Closer closer);
  void Conclude(const Ticket& ticket, Settled settled, std::string_view event);
  void FanOut(const Ticket& original, std::span<const std::string> mailboxes);
  void CloseCopy(MessageId original, const Settled& copy);
  void CloseUnread(const Ticket& original, AttemptResult finding);
  void TimeOut(const Ticket& request, ReplyContent response,
               const std::optional<std::string>& last_words = {});
  ReplyContent StreamedSoFar(const Ticket& request) const;
  AttemptResult TimedOut(const Ticket& ticket) const;
  void EndHold(const Ticket& ticket, bool failed, bool finished_work);
  void Expire(const Ticket& ticket);

  const topologies::Queue* QueueOf(const Ticket& ticket) const;
  std::optional<Duration> MessageTimeoutOf(const Ticket& ticket) const;
  std::optional<Instant> HoldDeadline(const Ticket& ticket) const;
  uint32_t AttemptsOf(const Ticket& ticket) const;

  Context& context_;
  Tickets tickets_;
  Counter dead_letters_;
  MessageId next_id_;
  std::vector<Release> releases_;
  // Spare the ledger a read: small contents that wait for their first delivery, and the reply that
  // ended a request in this step, unless that is kept until it is collected.
  std::map<MessageId, Sent> recent_contents_;
  std::optional<Settled> just_settled_;
};

}  // namespace bulkhead::core
