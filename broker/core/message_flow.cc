#include "broker/core/message_flow.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/send_keys.h"

namespace bulkhead::core {
namespace {

using wire::Ended;

constexpr Duration kLongestBackoff = std::chrono::minutes(1);
constexpr Duration kGrace = std::chrono::seconds(5);  // For the output of work that has timed out.
constexpr uint64_t kMostPiecesJoined = 10'000;
constexpr size_t kLargestRecent = 2 * kKiB;

Duration Backoff(Duration first, uint32_t attempt) {
  const Duration doubled = first * (int64_t{1} << std::min<uint32_t>(attempt - 1, 16));
  return std::min(doubled, std::max(first, kLongestBackoff));
}

// The same message, out of anyone's hands.
Ticket Unheld(Ticket ticket, TicketStage stage) {
  ticket.stage = stage;
  ticket.due.reset();
  ticket.reclaimable.reset();
  ticket.overdue.reset();
  return ticket;
}

std::string_view EventName(const Settled& settled, bool buried) {
  if (buried) return "dead";
  if (settled.ended == Ended::kCancelled) return "cancelled";
  if (settled.unanswered) return "failed";
  return settled.request ? "replied" : "acked";
}

}  // namespace

MessageFlow::MessageFlow(Context& context, uint32_t epoch)
    : context_(context),
      tickets_(context),
      dead_letters_(context.ledger, "dead_letters"),
      next_id_(MessageId::First(epoch)) {}

const topologies::Queue* MessageFlow::QueueOf(const Ticket& ticket) const {
  const PolicyNode* node = context_.policy.Find(ticket.mailbox);
  return node == nullptr ? nullptr : node->queue;
}

uint32_t MessageFlow::AttemptsOf(const Ticket& ticket) const {
  if (const topologies::Queue* queue = QueueOf(ticket)) return queue->attempts;
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(ticket.mailbox));
  // The operator's mail is read by people, who may interrupt a command as often as they like.
  return agent == nullptr ? UINT32_MAX : agent->attempts;
}

std::optional<Duration> MessageFlow::MessageTimeoutOf(const Ticket& ticket) const {
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(ticket.delivery->to));
  return agent == nullptr ? std::nullopt : agent->message_timeout;
}

std::optional<Instant> MessageFlow::HoldDeadline(const Ticket& ticket) const {
  std::optional<Instant> deadline;
  if (const auto timeout = MessageTimeoutOf(ticket)) deadline = ticket.delivery->at + *timeout;
  if (const topologies::Queue* queue = QueueOf(ticket); queue != nullptr && queue->lease) {
    KeepEarlier(deadline, context_.now + *queue->lease);
  }
  return deadline;
}

MessageId MessageFlow::StoreContent(Sent&& content, Ticket& ticket) {
  content.id = ticket.id = {next_id_.value++};
  content.request = ticket.kind == MessageKind::kRequest;
  ticket.from = content.from;
  ticket.to = content.to;
  ticket.size = content.body.size();
  context_.ledger.RecordAs(Key(Table::kContent, content.id),
                           context_.EncodeEvent(content, Sent::kEvent));
  if (ticket.size <= kLargestRecent && content.artifacts.empty() && !content.error) {
    recent_contents_.emplace_hint(recent_contents_.end(), ticket.id, std::move(content));
    if (recent_contents_.size() > context_.front_size)
      recent_contents_.erase(recent_contents_.begin());
  }
  return ticket.id;
}

std::string MessageFlow::StoredContent(const Ticket& ticket) const {
  auto content = context_.ledger.Get(Key(Table::kContent, ticket.copy_of.value_or(ticket.id)));
  if (!content) storage::ThrowDamaged("the body of " + ticket.id.ToString() + " is missing");
  return std::move(*content);
}

MessageId MessageFlow::Send(Sent&& content, Ticket&& ticket) {
  const MessageId id = StoreContent(std::move(content), ticket);
  if (ticket.stage == TicketStage::kPending) {
    context_.Record(ApprovalChanged{id, ticket.from, ticket.to, "waiting"});
  }
  tickets_.Add(std::move(ticket));
  return id;
}

MessageId MessageFlow::Publish(Sent content, std::span<const std::string> mailboxes,
                               std::optional<Chain> chain) {
  Ticket original{
      .stage = TicketStage::kFanned, .copies = mailboxes.size(), .chain = std::move(chain)};
  const MessageId id = StoreContent(std::move(content), original);
  tickets_.Add(Ticket(original));
  FanOut(original, mailboxes);
  return id;
}

void MessageFlow::FanOut(const Ticket& original, std::span<const std::string> mailboxes) {
  for (const std::string& mailbox : mailboxes) {
    tickets_.Add({.id = {next_id_.value++},
                  .from = original.from,
                  .to = original.to,
                  .mailbox = mailbox,
                  .size = original.size,
                  .copy_of = original.id,
                  .chain = original.chain});
  }
  if (mailboxes.empty()) {
    CloseUnread(original, {.ended = Ended::kGone, .error = "nobody reads " + original.to});
  }
}

// At the front, since a backlog takes ids only in rising order.
void MessageFlow::LetThrough(const Ticket& pending) {
  tickets_.Replace(pending, Unheld(pending, TicketStage::kFront));
}

void MessageFlow::LetThrough(const Ticket& pending, std::span<const std::string> mailboxes) {
  Ticket original = Unheld(pending, TicketStage::kFanned);
  original.copies = mailboxes.size();
  original.first_copy = next_id_;
  tickets_.Replace(pending, original);
  FanOut(original, mailboxes);
}

std::optional<Chain> MessageFlow::FindChain(MessageId id) const {
  if (std::optional<Ticket> ticket = tickets_.Find(id)) return std::move(ticket->chain);
  return DecodeIfAny<Chain>(context_.ledger.GetExpiring(Key(Table::kChain, id)));
}

wire::Message MessageFlow::Read(const Ticket& ticket) const {
  return Present(ticket, DecodeRow<Sent>(StoredContent(ticket)));
}

wire::Message MessageFlow::Present(const Ticket& ticket, Sent&& content) const {
  const topologies::Queue* queue = QueueOf(ticket);
  return {.id = ticket.id,
          .from = std::move(content.from),
          .to = std::move(content.to),
          .body = std::move(content.body),
          .artifacts = std::move(content.artifacts),
          .attempt = ticket.attempt,
          .request = content.request,
          .cause = content.cause,
          .lease_ms = queue == nullptr ? std::nullopt : queue->lease,
          .reply_to = content.reply_to,
          .error = std::move(content.error),
          .rejected = content.rejected};
}

wire::Message MessageFlow::Deliver(const Ticket& ticket, Delivery delivery) {
  Ticket held = Unheld(ticket, TicketStage::kHeld);
  ++held.attempt;
  context_.Record(Delivered{held.id, delivery.to, held.attempt, held.copy_of});
  held.delivery = std::move(delivery);
  held.due = HoldDeadline(held);
  if (held.chain) {
    // It may be a cause long after it is settled.
    context_.ledger.Put(context_.ledger.Expiring(Key(Table::kChain, held.id)),
                        wire::Encode(*held.chain));
  }
  const auto recent = recent_contents_.extract(held.id);
  wire::Message message = recent ? Present(held, std::move(recent.mapped())) : Read(held);
  tickets_.Replace(ticket, std::move(held));
  return message;
}

void MessageFlow::PassToLife(const Ticket& ticket) {
  Ticket passed = ticket;
  passed.delivery->client.reset();
  tickets_.Replace(ticket, passed);
}

void MessageFlow::Renew(const Ticket& ticket) {
  if (ticket.stage != TicketStage::kHeld || ticket.overdue) return;
  Ticket renewed = ticket;
  renewed.due = HoldDeadline(ticket);
  tickets_.Replace(ticket, renewed);
}

void MessageFlow::AddPiece(const Ticket& before, std::string_view data) {
  Ticket after = before;
  const uint64_t number = before.pieces.value_or(0);
  after.pieces = number + 1;
  after.streamed_bytes = before.streamed_bytes.value_or(0) + data.size();
  context_.ledger.Put(context_.ledger.Expiring(Key(Table::kPiece, after.id, number)), data);
  tickets_.Replace(before, after);
  context_.Raise(SignalKind::kPiece, after.id);
}

void MessageFlow::EndHold(const Ticket& ticket, bool failed, bool finished_work) {
  if (ticket.stage != TicketStage::kHeld) return;
  releases_.push_back({ticket.delivery->life, failed, finished_work});
  context_.Raise(SignalKind::kRelease, ticket.id);
}

void MessageFlow::Settle(const Ticket& ticket, AttemptResult finding, ReplyContent response) {
  if (ticket.overdue) return TimeOut(ticket, std::move(response), finding.error);
  Close(ticket, std::move(finding), std::move(response), Closer::kHolder);
}

MessageId MessageFlow::Forward(const Ticket& request, Sent content, Ticket next) {
  next.origin = request.origin.value_or(request.id);
  const Ticket origin = tickets_.Get(*next.origin);
  next.cause = origin.cause;
  Ticket forwarded = Unheld(origin, TicketStage::kForwarded);
  forwarded.next = Send(std::move(content), std::move(next));
  tickets_.Replace(origin, forwarded);
  if (request.origin) {
    // Only the two ends of a chain are kept, however long it grows.
    context_.ledger.Erase(Key(Table::kContent, request.id));
    Conclude(request, Summarize(request, {}), "acked");
  }
  EndHold(request, false, true);
  return *forwarded.next;
}

void MessageFlow::Retry(const Ticket& ticket, AttemptResult finding, bool back_off) {
  if (ticket.overdue) return TimeOut(ticket, {});
  if (ticket.attempt >= AttemptsOf(ticket)) {
    finding.error = Format("gave up after {} attempt{}: {}", ticket.attempt,
                           ticket.attempt == 1 ? "" : "s", finding.error.value_or(""));
    return MakeDeadLetter(ticket, std::move(finding));
  }
  EndHold(ticket, true, true);
  context_.Record(Returned{ticket.id, ticket.delivery->to, finding.error.value_or("")});
  Ticket returned = Unheld(ticket, TicketStage::kReturned);
  returned.finding = std::move(finding);
  const topologies::Queue* queue = QueueOf(ticket);
  const Duration first = queue == nullptr ? topologies::kDefaultBackoff : queue->backoff;
  if (back_off && first.count() > 0) {
    returned.due = context_.now + Backoff(first, std::max(ticket.attempt, 1U));
  }
  tickets_.Replace(ticket, returned);
}

void MessageFlow::Return(const Ticket& ticket, std::string why, bool reclaimable) {
  if (ticket.overdue) return TimeOut(ticket, {});
  EndHold(ticket, false, true);
  context_.Record(Returned{ticket.id, ticket.delivery->to, why});
  Ticket returned = Unheld(ticket, TicketStage::kReturned);
  --returned.attempt;
  returned.finding = {.ended = Ended::kLost, .error = std::move(why)};
  if (reclaimable) returned.reclaimable = true;
  tickets_.Replace(ticket, returned);
}

void MessageFlow::Abort(const Ticket& ticket, AttemptResult finding) {
  Close(ticket.next ? tickets_.Get(*ticket.next) : ticket, std::move(finding), {}, Closer::kBroker);
}

void MessageFlow::Cancel(const Ticket& ticket) {
  const AttemptResult finding{.ended = Ended::kCancelled, .error = "the message was cancelled"};
  if (ticket.stage != TicketStage::kFanned) return Abort(ticket, finding);
  // The copies have ids in a row.
  MessageId id = ticket.first_copy ? MessageId{ticket.first_copy->value - 1} : ticket.id;
  for (uint64_t left = *ticket.copies; left > 0 && WasSent({++id.value});) {
    const std::optional<Ticket> copy = tickets_.Find(id);
    if (!copy || copy->copy_of != ticket.id) continue;
    Close(*copy, finding, {}, Closer::kBroker);
    --left;
  }
}

void MessageFlow::MakeDeadLetter(const Ticket& ticket, AttemptResult finding) {
  Ticket dead = Unheld(ticket, TicketStage::kReturned);
  dead.finding = finding;
  dead.origin.reset();
  dead.copy_of.reset();
  if (ticket.copy_of) {
    context_.ledger.Insert(Key(Table::kContent, ticket.id), StoredContent(ticket));
  }
  context_.ledger.Insert(Key(Table::kDeadLetter, ticket.id), wire::Encode(dead));
  dead_letters_.Add(1);
  Close(ticket, std::move(finding), {}, Closer::kBurial);
}

void MessageFlow::AnswerAs(Settled settled) {
  std::optional<Ticket> ticket = tickets_.Find(settled.id);
  if (!ticket || ticket->stage != TicketStage::kPending || ticket->origin) return;
  ticket->mail.reset();
  settled.streamed.reset();
  settled.life = {};
  context_.ledger.Erase(Key(Table::kContent, ticket->id));
  const std::string_view event = EventName(settled, /*buried=*/false);
  Conclude(*ticket, std::move(settled), event);
}

Settled MessageFlow::Summarize(const Ticket& ticket, AttemptResult finding) const {
  Settled settled;
  settled.from = ticket.delivery ? ticket.delivery->to : ticket.to;
  settled.ok = !finding.error;
  settled.ended = finding.ended;
  settled.exit_code = finding.exit_code;
  settled.signal = finding.signal;
  settled.error = std::move(finding.error);
  settled.attempt = ticket.attempt;
  settled.request = ticket.kind == MessageKind::kRequest;
  if (ticket.delivery) {
    settled.life = ticket.delivery->life;
    settled.duration_ms = std::max(context_.now - ticket.delivery->at, Duration(0));
  }
  return settled;
}

void MessageFlow::Close(const Ticket& ticket, AttemptResult finding, ReplyContent response,
                        Closer closer) {
  Settled settled = Summarize(ticket, std::move(finding));
  EndHold(ticket, !settled.ok && settled.ended != Ended::kCancelled,
          settled.request || !settled.ok);
  if (closer != Closer::kHolder) settled.unanswered = true;

  const bool buried = closer == Closer::kBurial;
  if (buried) settled.dead = true;
  if (!buried && !ticket.copy_of) context_.ledger.Erase(Key(Table::kContent, ticket.id));
  std::optional<Ticket> origin;
  if (ticket.origin) {
    origin = tickets_.Get(*ticket.origin);
    context_.ledger.Erase(Key(Table::kContent, origin->id));
    Conclude(ticket, settled, closer == Closer::kHolder ? "acked" : EventName(settled, buried));
  }
  settled.body = std::move(response.body);
  settled.artifacts = std::move(response.artifacts);
  settled.streamed = response.streamed;
  const std::string_view event = EventName(settled, buried && !origin);
  if (ticket.copy_of) {
    Conclude(ticket, settled, event);
    return CloseCopy(*ticket.copy_of, settled);
  }
  Conclude(origin ? *origin : ticket, std::move(settled), event);
}

void MessageFlow::Conclude(const Ticket& ticket, Settled settled, std::string_view event) {
  tickets_.Remove(ticket);
  recent_contents_.erase(ticket.id);
  settled.id = ticket.id;
  settled.to = ticket.from;
  settled.address = ticket.to;
  settled.pieces = ticket.pieces;
  // A reply is safe from expiry until its asker has had it.
  const bool awaits_asker = settled.request && !ticket.mail && !ticket.origin &&
                            settled.ended != Ended::kCancelled &&
                            !context_.waits.IsAwaited(SignalOf(SignalKind::kAnswer, ticket.id));
  // And for as long as a key can ask for it again. A deadlock frees the key.
  const bool has_key = ticket.key && settled.ended != Ended::kDeadlock;
  storage::Ledger& ledger = context_.ledger;
  ledger.RecordAs(has_key        ? Key(Table::kSettled, ticket.id)
                  : awaits_asker ? Key(Table::kUncollected, ticket.id)
                                 : ledger.Expiring(Key(Table::kSettled, ticket.id)),
                  context_.EncodeEvent(settled, event));
  just_settled_.reset();
  if (!settled.request) return;
  for (const SignalKind kind : {SignalKind::kAnswer, SignalKind::kEnd, SignalKind::kPiece}) {
    context_.Raise(kind, ticket.id);
  }
  const std::string key_row = has_key ? RowOfKey(ticket.from, ticket.to, *ticket.key) : "";
  std::optional<KeyRecord> key = has_key ? FindKey(ledger, key_row) : std::nullopt;
  const bool is_taken_over = key && key->successor;
  if (!ticket.mail && !is_taken_over) {
    if (!awaits_asker) just_settled_ = std::move(settled);
    return;
  }
  const MessageId mail = MailReply(
      std::move(settled), is_taken_over ? key->successor->instance : ticket.from, ticket.chain);
  if (!key) return;
  key->mail = mail;
  SaveKey(ledger, key_row, *key);
}

MessageId MessageFlow::MailReply(Settled settled, const std::string& to,
                                 std::optional<Chain> chain) {
  return Send({.from = std::move(settled.from),
               .to = to,
               .body = std::move(settled.body),
               .artifacts = std::move(settled.artifacts),
               .cause = settled.id,
               .reply_to = settled.id,
               .error = std::move(settled.error)},
              {.kind = MessageKind::kReply, .mailbox = to, .chain = std::move(chain)});
}

void MessageFlow::CloseCopy(MessageId original, const Settled& copy) {
  const Ticket before = tickets_.Get(original);
  Ticket after = before;
  if (copy.ok) after.taken = true;
  if (--*after.copies > 0) return tickets_.Replace(before, after);
  if (after.taken) return Close(before, {}, {}, Closer::kHolder);
  if (copy.ended == Ended::kCancelled) {
    return Close(before, {.ended = copy.ended, .error = copy.error}, {}, Closer::kBroker);
  }
  // The copy's own error may be a reader's words, which do not go back through a topic.
  CloseUnread(before, {.ended = Ended::kGone,
                       .error = Format("no reader of {} acknowledged it; `bulkhead dead list` has "
                                       "their copies",
                                       before.to)});
}

// A topic's message that no reader took reads as dead, though only its copies are dead letters.
void MessageFlow::CloseUnread(const Ticket& original, AttemptResult finding) {
  Settled settled = Summarize(original, std::move(finding));
  settled.unanswered = settled.dead = true;
  context_.ledger.Erase(Key(Table::kContent, original.id));
  const std::string_view event = EventName(settled, /*buried=*/false);
  Conclude(original, std::move(settled), event);
}

AttemptResult MessageFlow::TimedOut(const Ticket& ticket) const {
  const std::optional<Duration> timeout = MessageTimeoutOf(ticket);
  return {.ended = Ended::kTimeout,
          .error = Format("{} timed out: it took longer than its message_timeout{}",
                          ticket.delivery->to, timeout ? " of " + FormatDuration(*timeout) : "")};
}

// Empty if that is more than a body holds, or no longer kept; `follow` is the way to it then.
ReplyContent MessageFlow::StreamedSoFar(const Ticket& request) const {
  const Ticket origin = request.origin ? tickets_.Get(*request.origin) : request;
  if (!origin.pieces || origin.streamed_bytes > context_.limits.body ||
      origin.pieces > kMostPiecesJoined) {
    return {};
  }
  std::string output;
  for (uint64_t number = 0; number < *origin.pieces; ++number) {
    const auto piece = context_.ledger.GetExpiring(Key(Table::kPiece, origin.id, number));
    if (!piece) return {};
    output += *piece;
  }
  return {.body = wire::Body::Of(output), .streamed = true};
}

void MessageFlow::TimeOut(const Ticket& request, ReplyContent response,
                          const std::optional<std::string>& last_words) {
  if (response.body.size() == 0 && response.artifacts.empty()) response = StreamedSoFar(request);
  AttemptResult finding = TimedOut(request);
  if (last_words) *finding.error += "; " + *last_words;
  Close(request, std::move(finding), std::move(response), Closer::kBroker);
}

void MessageFlow::Expire(const Ticket& ticket) {
  if (ticket.stage == TicketStage::kReturned) {
    return tickets_.Replace(ticket, Unheld(ticket, TicketStage::kReturned));
  }
  if (ticket.overdue) return TimeOut(ticket, {});
  const std::string& holder = ticket.delivery->to;
  const std::optional<Duration> timeout = MessageTimeoutOf(ticket);
  if (timeout && ticket.delivery->at + *timeout <= context_.now) {
    if (ticket.kind != MessageKind::kRequest) return Retry(ticket, TimedOut(ticket), true);
    if (!context_.waits.IsAwaited(SignalOf(SignalKind::kOverdue, ticket.id))) {
      return TimeOut(ticket, {});
    }
    Ticket overdue = ticket;
    overdue.overdue = true;
    overdue.due = context_.now + kGrace;
    tickets_.Replace(ticket, overdue);
    return context_.Raise(SignalKind::kOverdue, ticket.id);
  }
  const topologies::Queue* queue = QueueOf(ticket);
  // The topology may have changed since the deadline was set.
  if (queue == nullptr || !queue->lease) return Renew(ticket);
  Retry(
      ticket,
      {.ended = Ended::kTimeout,
       .error = Format("{} did not renew its lease of {}", holder, FormatDuration(*queue->lease))},
      false);
}

void MessageFlow::Tick() {
  for (auto due = tickets_.NextDue(); due && due->first <= context_.now; due = tickets_.NextDue()) {
    Expire(tickets_.Get(due->second));
  }
}

std::optional<Settled> MessageFlow::FindSettled(MessageId id) const {
  if (HasJustEnded(id)) return just_settled_;
  auto row = context_.ledger.Get(Key(Table::kUncollected, id));
  if (!row) row = context_.ledger.GetExpiring(Key(Table::kSettled, id));
  if (!row) row = context_.ledger.Get(Key(Table::kSettled, id));
  return DecodeIfAny<Settled>(row);
}

void MessageFlow::Collect(MessageId id) {
  if (HasJustEnded(id)) return;
  const std::optional<std::string> row = context_.ledger.Get(Key(Table::kUncollected, id));
  if (!row) return;
  context_.ledger.Erase(Key(Table::kUncollected, id));
  context_.ledger.Put(context_.ledger.Expiring(Key(Table::kSettled, id)), *row);
}

std::optional<Ticket> MessageFlow::FindDeadLetter(MessageId id) const {
  return DecodeIfAny<Ticket>(context_.ledger.Get(Key(Table::kDeadLetter, id)));
}

void MessageFlow::EndStep() {
  tickets_.EndStep();
  just_settled_.reset();
}

void MessageFlow::Revive(const Ticket& dead_letter) {
  just_settled_.reset();
  context_.ledger.Erase(Key(Table::kDeadLetter, dead_letter.id));
  context_.ledger.Erase(Key(Table::kUncollected, dead_letter.id));
  if (dead_letter.key) context_.ledger.Erase(Key(Table::kSettled, dead_letter.id));
  dead_letters_.Add(-1);
  context_.Record(Returned{dead_letter.id, std::string(kOperator), "the operator retried it"});
  Ticket ticket = dead_letter;
  ticket.attempt = 0;
  ticket.delivery.reset();
  ticket.finding.reset();
  tickets_.Add(std::move(ticket));
}

void MessageFlow::Drop(const Ticket& dead_letter) {
  context_.ledger.Erase(Key(Table::kDeadLetter, dead_letter.id));
  context_.ledger.Erase(Key(Table::kContent, dead_letter.id));
  dead_letters_.Add(-1);
}

}  // namespace bulkhead::core
