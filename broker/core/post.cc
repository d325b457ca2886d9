#include "broker/core/post.h"

#include <algorithm>

#include "base/format.h"

namespace bulkhead::core {
namespace {

using wire::Ended;

constexpr Duration kLongestBackoff = std::chrono::minutes(1);
constexpr size_t kLargestRecent = 2 * kKiB;

Duration Backoff(Duration first, uint32_t attempt) {
  const Duration doubled = first * (int64_t{1} << std::min<uint32_t>(attempt - 1, 16));
  return std::min(doubled, std::max(first, kLongestBackoff));
}

// The same message, out of anyone's hands.
Ticket Unheld(Ticket ticket, Stage stage) {
  ticket.stage = stage;
  ticket.due.reset();
  ticket.reclaimable.reset();
  return ticket;
}

std::string_view EventName(const Settled& settled, bool buried) {
  if (buried) return "dead";
  if (settled.ended == Ended::kCancelled) return "cancelled";
  if (settled.unanswered) return "failed";
  return settled.request ? "replied" : "acked";
}

}  // namespace

Post::Post(Context& context, uint32_t epoch)
    : context_(context),
      tickets_(context),
      dead_letters_(context.ledger, "dead_letters"),
      next_id_(MessageId::First(epoch)) {}

const topologies::Queue* Post::QueueOf(const Ticket& ticket) const {
  const Node* node = context_.policy.Find(ticket.mailbox);
  return node == nullptr ? nullptr : node->queue;
}

uint32_t Post::AttemptsOf(const Ticket& ticket) const {
  if (const topologies::Queue* queue = QueueOf(ticket)) return queue->attempts;
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(ticket.mailbox));
  // The operator's mail is read by people, who may interrupt a command as often as they like.
  return agent == nullptr ? UINT32_MAX : agent->attempts;
}

std::optional<Duration> Post::MessageTimeoutOf(const Ticket& ticket) const {
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(ticket.delivery->to));
  return agent == nullptr ? std::nullopt : agent->message_timeout;
}

std::optional<Instant> Post::HoldDeadline(const Ticket& ticket) const {
  std::optional<Instant> deadline;
  if (const auto timeout = MessageTimeoutOf(ticket)) deadline = ticket.delivery->at + *timeout;
  if (const topologies::Queue* queue = QueueOf(ticket); queue != nullptr && queue->lease) {
    KeepEarlier(deadline, context_.now + *queue->lease);
  }
  return deadline;
}

MessageId Post::StoreContent(Sent&& content, Ticket& ticket) {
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

std::string Post::StoredContent(const Ticket& ticket) const {
  auto content = context_.ledger.Get(Key(Table::kContent, ticket.copy_of.value_or(ticket.id)));
  if (!content) storage::ThrowDamaged("the body of " + ticket.id.ToString() + " is missing");
  return std::move(*content);
}

MessageId Post::Send(Sent&& content, Ticket&& ticket) {
  const MessageId id = StoreContent(std::move(content), ticket);
  if (ticket.stage == Stage::kPending) {
    context_.Record(ApprovalChanged{id, ticket.from, ticket.to, "waiting"});
  }
  tickets_.Add(std::move(ticket));
  return id;
}

MessageId Post::Publish(Sent content, std::span<const std::string> mailboxes,
                        std::optional<Chain> chain) {
  Ticket original{.stage = Stage::kFanned, .copies = mailboxes.size(), .chain = std::move(chain)};
  const MessageId id = StoreContent(std::move(content), original);
  tickets_.Add(Ticket(original));
  FanOut(original, mailboxes);
  return id;
}

void Post::FanOut(const Ticket& original, std::span<const std::string> mailboxes) {
  for (const std::string& mailbox : mailboxes) {
    tickets_.Add({.id = {next_id_.value++},
                  .from = original.from,
                  .to = original.to,
                  .mailbox = mailbox,
                  .size = original.size,
                  .copy_of = original.id,
                  .chain = original.chain});
  }
  if (mailboxes.empty()) Close(original, {}, {}, Closer::kHolder);
}

// At the front, since a backlog takes ids only in rising order.
void Post::LetThrough(const Ticket& pending) {
  tickets_.Replace(pending, Unheld(pending, Stage::kFront));
}

void Post::LetThrough(const Ticket& pending, std::span<const std::string> mailboxes) {
  Ticket original = Unheld(pending, Stage::kFanned);
  original.copies = mailboxes.size();
  original.first_copy = next_id_;
  tickets_.Replace(pending, original);
  FanOut(original, mailboxes);
}

std::optional<Chain> Post::FindChain(MessageId id) const {
  if (std::optional<Ticket> ticket = tickets_.Find(id)) return std::move(ticket->chain);
  return DecodeIfAny<Chain>(context_.ledger.GetExpiring(Key(Table::kChain, id)));
}

wire::Message Post::Read(const Ticket& ticket) const {
  return Present(ticket, DecodeRow<Sent>(StoredContent(ticket)));
}

wire::Message Post::Present(const Ticket& ticket, Sent&& content) const {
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

wire::Message Post::Deliver(const Ticket& ticket, Delivery delivery) {
  Ticket held = Unheld(ticket, Stage::kHeld);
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

void Post::PassToLife(const Ticket& ticket) {
  Ticket passed = ticket;
  passed.delivery->client.reset();
  tickets_.Replace(ticket, passed);
}

void Post::Renew(const Ticket& ticket) {
  if (ticket.stage != Stage::kHeld) return;
  Ticket renewed = ticket;
  renewed.due = HoldDeadline(ticket);
  tickets_.Replace(ticket, renewed);
}

void Post::AddPiece(const Ticket& before, std::string_view data) {
  Ticket after = before;
  const uint64_t number = before.pieces.value_or(0);
  after.pieces = number + 1;
  after.streamed_bytes = before.streamed_bytes.value_or(0) + data.size();
  context_.ledger.Put(context_.ledger.Expiring(Key(Table::kPiece, after.id, number)), data);
  tickets_.Replace(before, after);
  context_.Raise(SignalKind::kPiece, after.id);
}

void Post::EndHold(const Ticket& ticket, bool failed, bool finished_work) {
  if (ticket.stage != Stage::kHeld) return;
  releases_.push_back({ticket.delivery->life, failed, finished_work});
  context_.Raise(SignalKind::kRelease, ticket.id);
}

void Post::Settle(const Ticket& ticket, Finding finding, Response response) {
  Close(ticket, std::move(finding), std::move(response), Closer::kHolder);
}

MessageId Post::Forward(const Ticket& request, Sent content, Ticket next) {
  next.origin = request.origin.value_or(request.id);
  const Ticket origin = tickets_.Get(*next.origin);
  Ticket forwarded = Unheld(origin, Stage::kForwarded);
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

void Post::Retry(const Ticket& ticket, Finding finding, bool back_off) {
  if (ticket.attempt >= AttemptsOf(ticket)) {
    finding.error = Format("gave up after {} attempt{}: {}", ticket.attempt,
                           ticket.attempt == 1 ? "" : "s", finding.error.value_or(""));
    return Bury(ticket, std::move(finding));
  }
  EndHold(ticket, true, true);
  context_.Record(Returned{ticket.id, ticket.delivery->to, finding.error.value_or("")});
  Ticket returned = Unheld(ticket, Stage::kReturned);
  returned.finding = std::move(finding);
  const topologies::Queue* queue = QueueOf(ticket);
  const Duration first = queue == nullptr ? topologies::kDefaultBackoff : queue->backoff;
  if (back_off && first.count() > 0) {
    returned.due = context_.now + Backoff(first, std::max(ticket.attempt, 1U));
  }
  tickets_.Replace(ticket, returned);
}

void Post::Return(const Ticket& ticket, std::string why, bool reclaimable) {
  EndHold(ticket, false, true);
  context_.Record(Returned{ticket.id, ticket.delivery->to, why});
  Ticket returned = Unheld(ticket, Stage::kReturned);
  --returned.attempt;
  returned.finding = {.ended = Ended::kLost, .error = std::move(why)};
  if (reclaimable) returned.reclaimable = true;
  tickets_.Replace(ticket, returned);
}

void Post::Abort(const Ticket& ticket, Finding finding) {
  Close(ticket.next ? tickets_.Get(*ticket.next) : ticket, std::move(finding), {}, Closer::kBroker);
}

void Post::Cancel(const Ticket& ticket) {
  const Finding finding{.ended = Ended::kCancelled, .error = "the message was cancelled"};
  if (ticket.stage != Stage::kFanned) return Abort(ticket, finding);
  // The copies have ids in a row.
  MessageId id = ticket.first_copy ? MessageId{ticket.first_copy->value - 1} : ticket.id;
  for (uint64_t left = *ticket.copies; left > 0 && WasSent({++id.value});) {
    const std::optional<Ticket> copy = tickets_.Find(id);
    if (!copy || copy->copy_of != ticket.id) continue;
    Close(*copy, finding, {}, Closer::kBroker);
    --left;
  }
}

void Post::Bury(const Ticket& ticket, Finding finding) {
  Ticket dead = Unheld(ticket, Stage::kReturned);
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

void Post::AnswerAs(Settled settled) {
  std::optional<Ticket> ticket = tickets_.Find(settled.id);
  if (!ticket || ticket->stage != Stage::kPending || ticket->origin) return;
  ticket->mail.reset();
  settled.streamed.reset();
  settled.life = {};
  context_.ledger.Erase(Key(Table::kContent, ticket->id));
  const std::string_view event = EventName(settled, /*buried=*/false);
  Conclude(*ticket, std::move(settled), event);
}

Settled Post::Summarize(const Ticket& ticket, Finding finding) const {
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

void Post::Close(const Ticket& ticket, Finding finding, Response response, Closer closer) {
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
  Conclude(origin ? *origin : ticket, std::move(settled), event);
  if (ticket.copy_of) CloseCopy(*ticket.copy_of);
}

void Post::Conclude(const Ticket& ticket, Settled settled, std::string_view event) {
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
  context_.ledger.RecordAs(awaits_asker ? Key(Table::kUncollected, ticket.id)
                                        : context_.ledger.Expiring(Key(Table::kSettled, ticket.id)),
                           context_.EncodeEvent(settled, event));
  just_settled_.reset();
  if (!settled.request) return;
  for (const SignalKind kind : {SignalKind::kAnswer, SignalKind::kEnd, SignalKind::kPiece}) {
    context_.Raise(kind, ticket.id);
  }
  if (!ticket.mail) {
    if (!awaits_asker) just_settled_ = std::move(settled);
    return;
  }
  Send({.from = std::move(settled.from),
        .to = ticket.from,
        .body = std::move(settled.body),
        .artifacts = std::move(settled.artifacts),
        .cause = ticket.id,
        .reply_to = ticket.id,
        .error = std::move(settled.error)},
       {.kind = MessageKind::kReply, .mailbox = ticket.from, .chain = ticket.chain});
}

void Post::CloseCopy(MessageId original) {
  const Ticket before = tickets_.Get(original);
  if (before.copies == 1) return Close(before, {}, {}, Closer::kHolder);
  Ticket after = before;
  --*after.copies;
  tickets_.Replace(before, after);
}

void Post::Expire(const Ticket& ticket) {
  if (ticket.stage == Stage::kReturned) {
    return tickets_.Replace(ticket, Unheld(ticket, Stage::kReturned));
  }
  const std::string& holder = ticket.delivery->to;
  const std::optional<Duration> timeout = MessageTimeoutOf(ticket);
  if (timeout && ticket.delivery->at + *timeout <= context_.now) {
    Finding finding{.ended = Ended::kTimeout,
                    .error = Format("{} timed out: it took longer than its message_timeout of {}",
                                    holder, FormatDuration(*timeout))};
    if (ticket.kind != MessageKind::kRequest) return Retry(ticket, std::move(finding), true);
    return Close(ticket, std::move(finding), {}, Closer::kBroker);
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

void Post::Tick() {
  for (auto due = tickets_.NextDue(); due && due->first <= context_.now; due = tickets_.NextDue()) {
    Expire(tickets_.Get(due->second));
  }
}

std::optional<Settled> Post::FindSettled(MessageId id) const {
  if (HasJustEnded(id)) return just_settled_;
  auto row = context_.ledger.Get(Key(Table::kUncollected, id));
  if (!row) row = context_.ledger.GetExpiring(Key(Table::kSettled, id));
  return DecodeIfAny<Settled>(row);
}

void Post::Collect(MessageId id) {
  if (HasJustEnded(id)) return;
  const std::optional<std::string> row = context_.ledger.Get(Key(Table::kUncollected, id));
  if (!row) return;
  context_.ledger.Erase(Key(Table::kUncollected, id));
  context_.ledger.Put(context_.ledger.Expiring(Key(Table::kSettled, id)), *row);
}

std::optional<Ticket> Post::FindDeadLetter(MessageId id) const {
  return DecodeIfAny<Ticket>(context_.ledger.Get(Key(Table::kDeadLetter, id)));
}

void Post::EndStep() {
  tickets_.EndStep();
  just_settled_.reset();
}

void Post::Revive(const Ticket& dead_letter) {
  just_settled_.reset();
  context_.ledger.Erase(Key(Table::kDeadLetter, dead_letter.id));
  context_.ledger.Erase(Key(Table::kUncollected, dead_letter.id));
  dead_letters_.Add(-1);
  context_.Record(Returned{dead_letter.id, std::string(kOperator), "the operator retried it"});
  Ticket ticket = dead_letter;
  ticket.attempt = 0;
  ticket.delivery.reset();
  ticket.finding.reset();
  tickets_.Add(std::move(ticket));
}

void Post::Drop(const Ticket& dead_letter) {
  context_.ledger.Erase(Key(Table::kDeadLetter, dead_letter.id));
  context_.ledger.Erase(Key(Table::kContent, dead_letter.id));
  dead_letters_.Add(-1);
}

}  // namespace bulkhead::core
