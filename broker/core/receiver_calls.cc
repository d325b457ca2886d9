#include "broker/core/receiver_calls.h"

#include <algorithm>

#include "base/format.h"

namespace bulkhead::core {
namespace {

// A reader gets the oldest message first, but no more than this many from one sender while another
// has had fewer. So light traffic is in order of arrival, and a flood delays others by a bound.
constexpr uint32_t kTurnsInRound = 32;
constexpr uint32_t kMostMessages = 64;  // So that no one `recv` keeps others waiting for long.

// A source is a sender, or a queue or topic that the message came through.
bool Matches(const LaneName& lane, std::string_view source, std::string_view reader) {
  return lane.from == source || AgentOf(lane.from) == source ||
         (lane.to == source && AgentOf(source) != AgentOf(reader));
}

// A fresh life takes one message, in the template that it asks for, and then only replies.
bool MayTake(const Instance* reader, const topologies::Agent* agent, const LaneName& lane) {
  if (agent == nullptr || !agent->fresh) return !lane.base;
  if (reader->worked) return lane.kind == MessageKind::kReply;
  const std::string& first = agent->bases[0].written;
  return lane.base.value_or(first) == reader->base.value_or(first);
}

TryResult HandOver(const Call& call, const wire::Recv::Answer& answer) {
  TryResult result = TryResult::Of(call, answer);
  result.is_delivery = true;
  return result;
}

}  // namespace

std::optional<MessageId> ReceiverCalls::Pick(const Call& call,
                                             const std::vector<std::string>& mailboxes,
                                             const std::optional<std::string>& from) {
  const Instance* reader = roster_.FindLiving(call.client.life);
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(call.caller));
  struct Candidate {
    MessageId id;
    const std::string* sender = nullptr;
  };
  Candidate oldest;
  Candidate oldest_in_turn;
  std::map<std::string, uint32_t>& turns = turns_[call.client.life];
  const auto consider = [&](const LaneName& lane, MessageId id, uint64_t /*ready*/) {
    if (!MayTake(reader, agent, lane)) return;
    if (from && !Matches(lane, *from, call.caller)) return;
    if (oldest.sender == nullptr || id < oldest.id) oldest = {id, &lane.from};
    const auto taken = turns.find(lane.from);
    if (taken != turns.end() && taken->second >= kTurnsInRound) return;
    if (oldest_in_turn.sender == nullptr || id < oldest_in_turn.id)
      oldest_in_turn = {id, &lane.from};
  };
  for (const std::string& mailbox : mailboxes) flow_.mailboxes().VisitHeads(mailbox, consider);
  if (oldest_in_turn.sender == nullptr) {
    turns.clear();
    if (oldest.sender == nullptr) return std::nullopt;
    oldest_in_turn = oldest;
  }
  ++turns[*oldest_in_turn.sender];
  return oldest_in_turn.id;
}

wire::Recv::Answer ReceiverCalls::Repeat(const Call& call) const {
  wire::Recv::Answer answer;
  for (const MessageId id : call.outcome->messages) {
    const Result<MessageRecord> record = FindHeld(call, id);
    if (record && record->stage == MessageStage::kHeld &&
        record->delivery->client == call.client.name) {
      answer.messages.push_back(flow_.Read(*record));
    }
  }
  return answer;
}

TryResult ReceiverCalls::Recv(Call& call, const wire::Recv& recv) {
  if (call.quiet) return Error{Code::kInvalid, "a quiet recv would hold a message unseen"};
  if (recv.max == 0U) return Error{Code::kInvalid, "max must be 1 or more"};
  if (recv.from) BH_TRY(context_.policy.CheckSource(call.caller, *recv.from));
  wire::Recv::Answer answer = call.outcome ? Repeat(call) : wire::Recv::Answer{};
  if (!answer.messages.empty()) return HandOver(call, answer);

  Instance* instance = roster_.FindLiving(call.client.life);
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(call.caller));
  const std::vector<std::string> mailboxes = roster_.MailboxesOf(call.caller);
  const bool stilled = instance != nullptr && (instance->stopping || instance->paused);
  const uint32_t max = stilled ? 0 : std::min(recv.max.value_or(1), kMostMessages);
  CallOutcome outcome{std::string(wire::Recv::kOp)};
  for (size_t bytes = 0; answer.messages.size() < max && bytes < kAnswerBytes;) {
    const std::optional<MessageId> id = Pick(call, mailboxes, recv.from);
    if (!id) break;
    const wire::Message& message = answer.messages.emplace_back(flow_.Deliver(
        flow_.table().Get(*id), {call.caller, call.client.life, call.client.name, context_.now}));
    grants_.Give(call.caller, message.artifacts);
    if (instance != nullptr) roster_.NoteDelivery(*instance, message);
    outcome.messages.push_back(*id);
    bytes += message.body.size() + message.artifacts.size() * sizeof(wire::Attachment);
  }
  if (agent != nullptr && IsElastic(*agent)) roster_.MarkChanged(agent->name);
  if (!answer.messages.empty()) {
    call.outcome = std::move(outcome);
    clients_.NoteReading(call.client, recv.serial.value_or(false));
    clients_.Remember(call);
  }
  if (!answer.messages.empty() || call.expired) return HandOver(call, answer);
  std::vector<Signal> signals;
  signals.reserve(mailboxes.size());
  for (const std::string& mailbox : mailboxes)
    signals.push_back(SignalOf(SignalKind::kMail, mailbox));
  return TryResult::Await(std::move(signals));
}

Result<MessageRecord> ReceiverCalls::FindHeld(const Call& call, MessageId id) const {
  std::optional<MessageRecord> record = flow_.table().Find(id);
  const bool was_mine = record && record->delivery && record->delivery->life == call.client.life;
  if (was_mine && (record->stage == MessageStage::kHeld || record->reclaimable))
    return std::move(*record);
  const std::string name = id.ToString();
  if (was_mine && record->stage == MessageStage::kReturned) {
    return Fail(Code::kNotHeld, "{} has gone back to its mailbox: {}", name,
                record->finding->error.value_or(""));
  }
  if (record) {
    const std::vector<std::string> mine = roster_.MailboxesOf(call.caller);
    if (std::find(mine.begin(), mine.end(), record->mailbox) == mine.end()) {
      return Fail(Code::kDenied, "{} was not sent to {}; settle only what you received", name,
                  call.caller);
    }
    return Fail(Code::kNotHeld, "{} does not hold {}: it has gone to another reader, or is queued",
                call.caller, name);
  }
  if (!flow_.WasSent(id)) return Fail(Code::kNotFound, "there is no message {}", name);
  const std::optional<Settled> settled = flow_.FindSettled(id);
  if (settled && settled->attempt > 0 && settled->life == call.client.life && settled->unanswered) {
    return Fail(settled->ended == wire::Ended::kCancelled ? Code::kCancelled : Code::kNotHeld,
                "{} has ended: {}", name, settled->error.value_or(""));
  }
  return Fail(Code::kNotHeld, "{} is settled already", name);
}

TryResult ReceiverCalls::Hold(const Call& call, const wire::Hold& hold) {
  BH_ASSIGN(const MessageRecord record, FindHeld(call, hold.message));
  flow_.PassToLife(record);
  return TryResult::Of(call, wire::Empty{});
}

TryResult ReceiverCalls::Renew(const Call& call, const wire::Renew& renew) {
  BH_ASSIGN(const MessageRecord record, FindHeld(call, renew.message));
  flow_.Renew(record);
  return TryResult::Of(call, wire::Empty{});
}

TryResult ReceiverCalls::WatchHold(const Call& call, const wire::WatchHold& watch) {
  const Result<MessageRecord> held = FindHeld(call, watch.message);
  if (held && held->stage == MessageStage::kHeld) {
    const bool wants_grace = watch.grace.value_or(false);
    if (wants_grace && held->overdue) {
      return TryResult::Of(call, wire::WatchHold::Answer{wire::Ended::kTimeout, /*grace=*/true});
    }
    std::vector<Signal> signals = {SignalOf(SignalKind::kRelease, watch.message)};
    if (wants_grace) signals.push_back(SignalOf(SignalKind::kOverdue, watch.message));
    if (!call.expired) return TryResult::Await(std::move(signals));
    return Fail(Code::kTimeout, "{} is still held", watch.message.ToString());
  }
  if (!held && held.error().code != Code::kNotHeld && held.error().code != Code::kCancelled) {
    return held.error();
  }
  wire::WatchHold::Answer answer{wire::Ended::kLost};
  if (const std::optional<MessageRecord> record = flow_.table().Find(watch.message)) {
    if (record->finding) answer.ended = record->finding->ended;
    if (record->stage == MessageStage::kForwarded && record->delivery->life == call.client.life) {
      answer.ended = wire::Ended::kAnswered;
    }
  } else if (const std::optional<Settled> settled = flow_.FindSettled(watch.message)) {
    if (settled->unanswered) answer.ended = settled->ended;
    if (!settled->unanswered && settled->life == call.client.life) answer = {};
  }
  return TryResult::Of(call, answer);
}

TryResult ReceiverCalls::Stream(Call& call, wire::Stream& stream) {
  if (call.outcome) return TryResult::Of(call, wire::Empty{});
  BH_ASSIGN(const MessageRecord record, FindHeld(call, stream.message));
  if (record.kind != MessageKind::kRequest) {
    return Fail(Code::kDenied, "{} is not a request, so nothing goes back to its sender",
                record.id.ToString());
  }
  const MessageRecord origin = record.origin ? flow_.table().Get(*record.origin) : record;
  const Allowance allowance = record.reply_allowance.value_or(Allowance{});
  const uint64_t total = origin.streamed_bytes.value_or(0) + stream.data.data.size();
  if (stream.data.data.size() > context_.limits.body ||
      total > allowance.max_size.value_or(total)) {
    return Fail(Code::kTooLarge,
                "a piece holds {} (limits.body), and all of them no more than the link's max_size",
                FormatSize(context_.limits.body));
  }
  flow_.AddPiece(origin, stream.data.data);
  call.outcome = {std::string(wire::Stream::kOp)};
  clients_.Remember(call);
  return TryResult::Of(call, wire::Empty{});
}

}  // namespace bulkhead::core
