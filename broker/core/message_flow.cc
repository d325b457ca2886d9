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
MessageRecord Unheld(MessageRecord record, MessageStage stage) {
  record.stage = stage;
  record.due.reset();
  record.reclaimable.reset();
  record.overdue.reset();
  return record;
}

std::string_view EventName(const Settled& settled, bool is_dead) {
  if (is_dead) return "dead";
  if (settled.ended == Ended::kCancelled) return "cancelled";
  if (settled.unanswered) return "failed";
  return settled.request ? "replied" : "acked";
}

}  // namespace

MessageFlow::MessageFlow(Context& context, uint32_t epoch)
    : context_(context),
      table_(context),
      dead_letters_(context.ledger, "dead_letters"),
      next_id_(MessageId::First(epoch)) {}

const topologies::Queue* MessageFlow::QueueOf(const MessageRecord& record) const {
  const PolicyNode* node = context_.policy.Find(record.mailbox);
  return node == nullptr ? nullptr : node->queue;
}

uint32_t MessageFlow::AttemptsOf(const MessageRecord& record) const {
  if (const topologies::Queue* queue = QueueOf(record)) return queue->attempts;
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(record.mailbox));
  // The operator's mail is read by people, who may interrupt a command as often as they like.
  return agent == nullptr ? UINT32_MAX : agent->attempts;
}

std::optional<Duration> MessageFlow::MessageTimeoutOf(const MessageRecord& record) const {
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(record.delivery->to));
  return agent == nullptr ? std::nullopt : agent->message_timeout;
}

std::optional<Instant> MessageFlow::HoldDeadline(const MessageRecord& record) const {
  std::optional<Instant> deadline;
  if (const auto timeout = MessageTimeoutOf(record)) deadline = record.delivery->at + *timeout;
  if (const topologies::Queue* queue = QueueOf(record); queue != nullptr && queue->lease) {
    KeepEarlier(deadline, context_.now + *queue->lease);
  }
  return deadline;
}

MessageId MessageFlow::StoreContent(Sent&& content, MessageRecord& record) {
  content.id = record.id = {next_id_.value++};
  content.request = record.kind == MessageKind::kRequest;
  record.from = content.from;
  record.to = content.to;
  record.size = content.body.size();
  context_.ledger.RecordAs(Key(Table::kContent, content.id),
                           context_.EncodeEvent(content, Sent::kEvent));
  if (record.size <= kLargestRecent && content.artifacts.empty() && !content.error) {
    recent_contents_.emplace_hint(recent_contents_.end(), record.id, std::move(content));
    if (recent_contents_.size() > context_.front_size)
      recent_contents_.erase(recent_contents_.begin());
  }
  return record.id;
}

std::string MessageFlow::StoredContent(const MessageRecord& record) const {
  auto content = context_.ledger.Get(Key(Table::kContent, record.copy_of.value_or(record.id)));
  if (!content) storage::ThrowDamaged("the body of " + record.id.ToString() + " is missing");
  return std::move(*content);
}

MessageId MessageFlow::Send(Sent&& content, MessageRecord&& record) {
  const MessageId id = StoreContent(std::move(content), record);
  if (record.stage == MessageStage::kPending) {
    context_.Record(ApprovalChanged{id, record.from, record.to, "waiting"});
  }
  table_.Add(std::move(record));
  return id;
}

MessageId MessageFlow::Publish(Sent content, std::span<const std::string> mailboxes,
                               std::optional<Chain> chain) {
  MessageRecord original{
      .stage = MessageStage::kFanned, .copies = mailboxes.size(), .chain = std::move(chain)};
  const MessageId id = StoreContent(std::move(content), original);
  table_.Add(MessageRecord(original));
  FanOut(original, mailboxes);
  return id;
}

void MessageFlow::FanOut(const MessageRecord& original, std::span<const std::string> mailboxes) {
  for (const std::string& mailbox : mailboxes) {
    table_.Add({.id = {next_id_.value++},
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

// An approved message goes to the front, since a backlog takes ids only in rising order.
void MessageFlow::LetThrough(const MessageRecord& pending) {
  table_.Replace(pending, Unheld(pending, MessageStage::kFront));
}

void MessageFlow::LetThrough(const MessageRecord& pending, std::span<const std::string> mailboxes) {
  MessageRecord original = Unheld(pending, MessageStage::kFanned);
  original.copies = mailboxes.size();
  original.first_copy = next_id_;
  table_.Replace(pending, original);
  FanOut(original, mailboxes);
}

std::optional<Chain> MessageFlow::FindChain(MessageId id) const {
  if (std::optional<MessageRecord> record = table_.Find(id)) return std::move(record->chain);
  return DecodeIfAny<Chain>(context_.ledger.GetExpiring(Key(Table::kChain, id)));
}

wire::Message MessageFlow::Read(const MessageRecord& record) const {
  return Present(record, DecodeRow<Sent>(StoredContent(record)));
}

wire::Message MessageFlow::Present(const MessageRecord& record, Sent&& content) const {
  const topologies::Queue* queue = QueueOf(record);
  return {.id = record.id,
          .from = std::move(content.from),
          .to = std::move(content.to),
          .body = std::move(content.body),
          .artifacts = std::move(content.artifacts),
          .attempt = record.attempt,
          .request = content.request,
          .cause = content.cause,
          .lease_ms = queue == nullptr ? std::nullopt : queue->lease,
          .reply_to = content.reply_to,
          .error = std::move(content.error),
          .rejected = content.rejected};
}

wire::Message MessageFlow::Deliver(const MessageRecord& record, Delivery delivery) {
  MessageRecord held = Unheld(record, MessageStage::kHeld);
  ++held.attempt;
  context_.Record(Delivered{held.id, delivery.to, held.attempt, held.copy_of});
  held.delivery = std::move(delivery);
  held.due = HoldDeadline(held);
  if (held.chain) {
    // The message may be named as a cause long after it is settled.
    context_.ledger.Put(context_.ledger.Expiring(Key(Table::kChain, held.id)),
                        wire::Encode(*held.chain));
  }
  const auto recent = recent_contents_.extract(held.id);
  wire::Message message = recent ? Present(held, std::move(recent.mapped())) : Read(held);
  table_.Replace(record, std::move(held));
  return message;
}

void MessageFlow::PassToLife(const MessageRecord& record) {
  MessageRecord passed = record;
  passed.delivery->client.reset();
  table_.Replace(record, passed);
}

void MessageFlow::Renew(const MessageRecord& record) {
  if (record.stage != MessageStage::kHeld || record.overdue) return;
  MessageRecord renewed = record;
  renewed.due = HoldDeadline(record);
  table_.Replace(record, renewed);
}

void MessageFlow::AddPiece(const MessageRecord& before, std::string_view data) {
  MessageRecord after = before;
  const uint64_t number = before.pieces.value_or(0);
  after.pieces = number + 1;
  after.streamed_bytes = before.streamed_bytes.value_or(0) + data.size();
  context_.ledger.Put(context_.ledger.Expiring(Key(Table::kPiece, after.id, number)), data);
  table_.Replace(before, after);
  context_.Raise(SignalKind::kPiece, after.id);
}

void MessageFlow::EndHold(const MessageRecord& record, bool failed, bool finished_work) {
  if (record.stage != MessageStage::kHeld) return;
  releases_.push_back({record.delivery->life, failed, finished_work});
  context_.Raise(SignalKind::kRelease, record.id);
}

void MessageFlow::Settle(const MessageRecord& record, AttemptResult finding,
                         ReplyContent response) {
  if (record.overdue) return TimeOut(record, std::move(response), finding.error);
  Close(record, std::move(finding), std::move(response), Closer::kHolder);
}

MessageId MessageFlow::Forward(const MessageRecord& request, Sent content, MessageRecord next) {
  next.origin = request.origin.value_or(request.id);
  const MessageRecord origin = table_.Get(*next.origin);
  next.cause = origin.cause;
  MessageRecord forwarded = Unheld(origin, MessageStage::kForwarded);
  forwarded.next = Send(std::move(content), std::move(next));
  table_.Replace(origin, forwarded);
  if (request.origin) {
    // Only the two ends of a chain are kept, however long it grows.
    context_.ledger.Erase(Key(Table::kContent, request.id));
    Conclude(request, Summarize(request, {}), "acked");
  }
  EndHold(request, false, true);
  return *forwarded.next;
}

void MessageFlow::Retry(const MessageRecord& record, AttemptResult finding, bool back_off) {
  if (record.overdue) return TimeOut(record, {});
  if (record.attempt >= AttemptsOf(record)) {
    finding.error = Format("gave up after {} attempt{}: {}", record.attempt,
                           record.attempt == 1 ? "" : "s", finding.error.value_or(""));
    return MakeDeadLetter(record, std::move(finding));
  }
  EndHold(record, true, true);
  context_.Record(Returned{record.id, record.delivery->to, finding.error.value_or("")});
  MessageRecord returned = Unheld(record, MessageStage::kReturned);
  returned.finding = std::move(finding);
  const topologies::Queue* queue = QueueOf(record);
  const Duration first = queue == nullptr ? topologies::kDefaultBackoff : queue->backoff;
  if (back_off && first.count() > 0) {
    returned.due = context_.now + Backoff(first, std::max(record.attempt, 1U));
  }
  table_.Replace(record, returned);
}

void MessageFlow::Return(const MessageRecord& record, std::string why, bool reclaimable) {
  if (record.overdue) return TimeOut(record, {});
  EndHold(record, false, true);
  context_.Record(Returned{record.id, record.delivery->to, why});
  MessageRecord returned = Unheld(record, MessageStage::kReturned);
  --returned.attempt;
  returned.finding = {.ended = Ended::kLost, .error = std::move(why)};
  if (reclaimable) returned.reclaimable = true;
  table_.Replace(record, returned);
}

void MessageFlow::Abort(const MessageRecord& record, AttemptResult finding) {
  Close(record.next ? table_.Get(*record.next) : record, std::move(finding), {}, Closer::kBroker);
}

void MessageFlow::Cancel(const MessageRecord& record) {
  const AttemptResult finding{.ended = Ended::kCancelled, .error = "the message was cancelled"};
  if (record.stage != MessageStage::kFanned) return Abort(record, finding);
  // The copies have ids in a row.
  MessageId id = record.first_copy ? MessageId{record.first_copy->value - 1} : record.id;
  for (uint64_t left = *record.copies; left > 0 && WasSent({++id.value});) {
    const std::optional<MessageRecord> copy = table_.Find(id);
    if (!copy || copy->copy_of != record.id) continue;
    Close(*copy, finding, {}, Closer::kBroker);
    --left;
  }
}

void MessageFlow::MakeDeadLetter(const MessageRecord& record, AttemptResult finding) {
  MessageRecord dead = Unheld(record, MessageStage::kReturned);
  dead.finding = finding;
  dead.origin.reset();
  dead.copy_of.reset();
  if (record.copy_of) {
    context_.ledger.Insert(Key(Table::kContent, record.id), StoredContent(record));
  }
  context_.ledger.Insert(Key(Table::kDeadLetter, record.id), wire::Encode(dead));
  dead_letters_.Add(1);
  Close(record, std::move(finding), {}, Closer::kDeadLetter);
}

void MessageFlow::AnswerAs(Settled settled) {
  std::optional<MessageRecord> record = table_.Find(settled.id);
  if (!record || record->stage != MessageStage::kPending || record->origin) return;
  record->mail.reset();
  settled.streamed.reset();
  settled.life = {};
  context_.ledger.Erase(Key(Table::kContent, record->id));
  const std::string_view event = EventName(settled, /*is_dead=*/false);
  Conclude(*record, std::move(settled), event);
}

Settled MessageFlow::Summarize(const MessageRecord& record, AttemptResult finding) const {
  Settled settled;
  settled.from = record.delivery ? record.delivery->to : record.to;
  settled.ok = !finding.error;
  settled.ended = finding.ended;
  settled.exit_code = finding.exit_code;
  settled.signal = finding.signal;
  settled.error = std::move(finding.error);
  settled.attempt = record.attempt;
  settled.request = record.kind == MessageKind::kRequest;
  if (record.delivery) {
    settled.life = record.delivery->life;
    settled.duration_ms = std::max(context_.now - record.delivery->at, Duration(0));
  }
  return settled;
}

void MessageFlow::Close(const MessageRecord& record, AttemptResult finding, ReplyContent response,
                        Closer closer) {
  Settled settled = Summarize(record, std::move(finding));
  EndHold(record, !settled.ok && settled.ended != Ended::kCancelled,
          settled.request || !settled.ok);
  if (closer != Closer::kHolder) settled.unanswered = true;

  const bool is_dead = closer == Closer::kDeadLetter;
  if (is_dead) settled.dead = true;
  if (!is_dead && !record.copy_of) context_.ledger.Erase(Key(Table::kContent, record.id));
  std::optional<MessageRecord> origin;
  if (record.origin) {
    origin = table_.Get(*record.origin);
    context_.ledger.Erase(Key(Table::kContent, origin->id));
    Conclude(record, settled, closer == Closer::kHolder ? "acked" : EventName(settled, is_dead));
  }
  settled.body = std::move(response.body);
  settled.artifacts = std::move(response.artifacts);
  settled.streamed = response.streamed;
  const std::string_view event = EventName(settled, is_dead && !origin);
  if (record.copy_of) {
    Conclude(record, settled, event);
    return CloseCopy(*record.copy_of, settled);
  }
  Conclude(origin ? *origin : record, std::move(settled), event);
}

void MessageFlow::Conclude(const MessageRecord& record, Settled settled, std::string_view event) {
  table_.Remove(record);
  recent_contents_.erase(record.id);
  settled.id = record.id;
  settled.to = record.from;
  settled.address = record.to;
  settled.pieces = record.pieces;
  // A reply is safe from expiry until its asker has had it.
  const bool awaits_asker = settled.request && !record.mail && !record.origin &&
                            settled.ended != Ended::kCancelled &&
                            !context_.waits.IsAwaited(SignalOf(SignalKind::kAnswer, record.id));
  // A reply is also kept for as long as a key can ask for it again. A deadlock frees the key.
  const bool has_key = record.key && settled.ended != Ended::kDeadlock;
  storage::Ledger& ledger = context_.ledger;
  ledger.RecordAs(has_key        ? Key(Table::kSettled, record.id)
                  : awaits_asker ? Key(Table::kUncollected, record.id)
                                 : ledger.Expiring(Key(Table::kSettled, record.id)),
                  context_.EncodeEvent(settled, event));
  just_settled_.reset();
  if (!settled.request) return;
  for (const SignalKind kind : {SignalKind::kAnswer, SignalKind::kEnd, SignalKind::kPiece}) {
    context_.Raise(kind, record.id);
  }
  const std::string key_row = has_key ? RowOfKey(record.from, record.to, *record.key) : "";
  std::optional<KeyRecord> key = has_key ? FindKey(ledger, key_row) : std::nullopt;
  const bool is_taken_over = key && key->successor;
  if (!record.mail && !is_taken_over) {
    if (!awaits_asker) just_settled_ = std::move(settled);
    return;
  }
  const MessageId mail = MailReply(
      std::move(settled), is_taken_over ? key->successor->instance : record.from, record.chain);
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
  const MessageRecord before = table_.Get(original);
  MessageRecord after = before;
  if (copy.ok) after.taken = true;
  if (--*after.copies > 0) return table_.Replace(before, after);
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
void MessageFlow::CloseUnread(const MessageRecord& original, AttemptResult finding) {
  Settled settled = Summarize(original, std::move(finding));
  settled.unanswered = settled.dead = true;
  context_.ledger.Erase(Key(Table::kContent, original.id));
  const std::string_view event = EventName(settled, /*is_dead=*/false);
  Conclude(original, std::move(settled), event);
}

AttemptResult MessageFlow::TimedOut(const MessageRecord& record) const {
  const std::optional<Duration> timeout = MessageTimeoutOf(record);
  return {.ended = Ended::kTimeout,
          .error = Format("{} timed out: it took longer than its message_timeout{}",
                          record.delivery->to, timeout ? " of " + FormatDuration(*timeout) : "")};
}

// Empty if the output is more than a body holds, or is no longer kept; `follow` then reads it.
ReplyContent MessageFlow::StreamedSoFar(const MessageRecord& request) const {
  const MessageRecord origin = request.origin ? table_.Get(*request.origin) : request;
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

void MessageFlow::TimeOut(const MessageRecord& request, ReplyContent response,
                          const std::optional<std::string>& last_words) {
  if (response.body.size() == 0 && response.artifacts.empty()) response = StreamedSoFar(request);
  AttemptResult finding = TimedOut(request);
  if (last_words) *finding.error += "; " + *last_words;
  Close(request, std::move(finding), std::move(response), Closer::kBroker);
}

void MessageFlow::Expire(const MessageRecord& record) {
  if (record.stage == MessageStage::kReturned) {
    return table_.Replace(record, Unheld(record, MessageStage::kReturned));
  }
  if (record.overdue) return TimeOut(record, {});
  const std::string& holder = record.delivery->to;
  const std::optional<Duration> timeout = MessageTimeoutOf(record);
  if (timeout && record.delivery->at + *timeout <= context_.now) {
    if (record.kind != MessageKind::kRequest) return Retry(record, TimedOut(record), true);
    if (!context_.waits.IsAwaited(SignalOf(SignalKind::kOverdue, record.id))) {
      return TimeOut(record, {});
    }
    MessageRecord overdue = record;
    overdue.overdue = true;
    overdue.due = context_.now + kGrace;
    table_.Replace(record, overdue);
    return context_.Raise(SignalKind::kOverdue, record.id);
  }
  const topologies::Queue* queue = QueueOf(record);
  // The topology may have changed since the deadline was set.
  if (queue == nullptr || !queue->lease) return Renew(record);
  Retry(
      record,
      {.ended = Ended::kTimeout,
       .error = Format("{} did not renew its lease of {}", holder, FormatDuration(*queue->lease))},
      false);
}

void MessageFlow::Tick() {
  for (auto due = table_.NextDue(); due && due->first <= context_.now; due = table_.NextDue()) {
    Expire(table_.Get(due->second));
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

std::optional<MessageRecord> MessageFlow::FindDeadLetter(MessageId id) const {
  return DecodeIfAny<MessageRecord>(context_.ledger.Get(Key(Table::kDeadLetter, id)));
}

void MessageFlow::EndStep() {
  table_.EndStep();
  just_settled_.reset();
}

void MessageFlow::Revive(const MessageRecord& dead_letter) {
  just_settled_.reset();
  context_.ledger.Erase(Key(Table::kDeadLetter, dead_letter.id));
  context_.ledger.Erase(Key(Table::kUncollected, dead_letter.id));
  if (dead_letter.key) context_.ledger.Erase(Key(Table::kSettled, dead_letter.id));
  dead_letters_.Add(-1);
  context_.Record(Returned{dead_letter.id, std::string(kOperator), "the operator retried it"});
  MessageRecord record = dead_letter;
  record.attempt = 0;
  record.delivery.reset();
  record.finding.reset();
  table_.Add(std::move(record));
}

void MessageFlow::Drop(const MessageRecord& dead_letter) {
  context_.ledger.Erase(Key(Table::kDeadLetter, dead_letter.id));
  context_.ledger.Erase(Key(Table::kContent, dead_letter.id));
  dead_letters_.Add(-1);
}

}  // namespace bulkhead::core
