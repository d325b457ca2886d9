#include "broker/core/call_queue.h"

#include "base/format.h"
#include "base/text.h"
#include "protocol/wire/dispatch.h"

namespace bulkhead::core {
namespace {

constexpr size_t kLongestClient = 64;
constexpr size_t kMostWaitingBytes = 32 * kMiB;
constexpr size_t kMostOutgoingBytes = 8 * kMiB;

bool IsClientName(std::string_view name) {
  return !name.empty() && name.size() <= kLongestClient && !Clients::IsUnnamed(name) &&
         name.find('\0') == std::string_view::npos;
}

}  // namespace

CallQueue::CallQueue(const AtomicStep::Parts& parts, Clients& clients, std::string session)
    : parts_(parts),
      waits_(parts.context.waits),
      clients_(clients),
      locks_(parts.context, clients),
      stalls_(parts.context,
              {parts.context, parts.flow, parts.roster, parts.budgets, locks_, session}),
      handlers_(parts, clients, locks_, stalls_, std::move(session)),
      deadlocks_({parts.context, parts.flow, parts.roster, clients, locks_}) {}

Result<void> CallQueue::Admit(Call& call, const Incoming& incoming) {
  if (incoming.life == kOperatorLife) {
    call.caller = kOperator;
  } else if (Instance* instance = parts_.roster.FindLiving(incoming.life)) {
    parts_.roster.Wake(*instance);  // The call was on its way when it was frozen.
    call.caller = instance->name;
  } else {
    return Error{Code::kStopped, "this life has ended"};
  }
  if (incoming.client && !IsClientName(*incoming.client)) {
    return Fail(Code::kInvalid, "client must be a random string of up to {} letters and digits",
                kLongestClient);
  }
  call.client.name =
      incoming.client ? std::string(*incoming.client) : Clients::Unnamed(call.connection);
  BH_ASSIGN(call.outcome, clients_.Admit(call, incoming.done, incoming.process));
  const Call* waiting = waits_.Find(call.client, call.id);
  const std::string_view op = wire::OpOf(call.command);
  if ((call.outcome && call.outcome->op != op) ||
      (waiting != nullptr && (!incoming.client || wire::OpOf(waiting->command) != op))) {
    return Fail(Code::kInvalid, "another call has the id {}; give each call its own", call.id);
  }
  return {};
}

void CallQueue::Apply(Incoming&& incoming) {
  Call call{.connection = incoming.connection,
            .client = {incoming.life},
            .id = incoming.id,
            .quiet = incoming.quiet,
            .command = std::move(incoming.command),
            .size = incoming.size,
            .turn = ++turns_};
  if (const Result<void> admitted = Admit(call, incoming); !admitted) {
    return Answer(call, admitted.error());
  }
  if (call.outcome && call.outcome->refusal) return Answer(call, *call.outcome->refusal);
  if (Call* waiting = waits_.Find(call.client, call.id)) {
    if (std::exchange(waiting->connection, call.connection) != call.connection)
      waiting->told.clear();
    stalls_.NoteChange();
    return;
  }
  if (const std::optional<Duration> timeout = wire::TimeoutOf(call.command)) {
    call.deadline = parts_.context.now + *timeout;
    call.expired = timeout->count() == 0;
  }
  TryResult result = handlers_.Try(call, stopped_);
  if (!result.awaited.empty()) {
    std::optional<wire::Failure> refusal = CheckRoomToWait(call);
    if (!refusal) return Park(std::move(call), std::move(result.awaited));
    result = std::move(*refusal);
  }
  Conclude(call, std::move(result));
  if (std::holds_alternative<wire::Bye>(call.command)) {
    clients_.ForgetOutcomes(call.client);
    EndClient(call.client);
  }
}

void CallQueue::Park(Call&& call, std::vector<Signal> awaited) {
  const uint64_t turn = call.turn;
  const bool has_cause = CauseOfWait(call).has_value();
  waits_.Add(std::move(call), std::move(awaited));
  stalls_.NoteChange();
  if (!has_cause) return;
  if (const auto deadlock = deadlocks_.ClosedBy(waits_.Get(turn))) Break(*deadlock);
}

// An ask takes its request with it, unless somebody is at work on that. Any other wait leaves all
// as it was.
void CallQueue::Break(const Deadlock& deadlock) {
  Call& call = waits_.Get(deadlock.turn);
  const std::string error = Format(
      "this wait closes a deadlock, {}: each handles one message at a time, and waits for the "
      "next; finish the message in hand first, or ask with `detach` and `mail`",
      Join(deadlock.cycle, " → "));
  parts_.context.Record(Deadlocked{call.caller, deadlock.cycle, error});
  auto failure = wire::Failure::Of({Code::kDeadlock, error});
  if (const auto* ask = std::get_if<wire::Ask>(&call.command)) {
    const MessageTable& table = parts_.flow.table();
    const MessageRecord request = table.Get(call.outcome->messages[0]);
    if (table.Get(request.next.value_or(request.id)).stage != MessageStage::kHeld) {
      if (ask->key) {
        parts_.context.ledger.Erase(RowOfKey(call.caller, ask->to, *ask->key));
      }
      return parts_.flow.Abort(request, {.ended = wire::Ended::kDeadlock, .error = error});
    }
    failure.request = request.id;
  }
  if (Instance* caller = parts_.roster.FindLiving(call.client.life)) parts_.roster.Wake(*caller);
  Answer(call, std::move(failure));
  waits_.Remove(deadlock.turn);
}

void CallQueue::BreakLateDeadlocks() {
  if (const auto deadlock = deadlocks_.Sweep()) Break(*deadlock);
}

void CallQueue::SendNotices() {
  for (Outgoing& notice : stalls_.Sweep()) {
    outgoing_bytes_ += notice.frame.size();
    outgoing_.push_back(std::move(notice));
  }
}

std::optional<wire::Failure> CallQueue::CheckRoomToWait(const Call& call) const {
  const Waits::Load load = waits_.LoadOf(call.client.life);
  if (load.calls < parts_.context.limits.waiting_calls && load.bytes < kMostWaitingBytes) {
    return std::nullopt;
  }
  auto failure = wire::Failure::Of(
      Fail(Code::kFull,
           "{} has {} calls waiting, which hold {} (limits.waiting_calls); let some finish first",
           call.caller, load.calls, FormatSize(load.bytes)));
  if (call.outcome && std::holds_alternative<wire::Ask>(call.command)) {
    failure.request = call.outcome->messages[0];
  }
  return failure;
}

void CallQueue::Conclude(Call& call, TryResult result) {
  if (call.expired && result.failure) stalls_.ExplainTimeout(call, *result.failure);
  // A refused send stays refused. Were its repeat to succeed, it would be behind later ones.
  const bool sends = std::holds_alternative<wire::Send>(call.command) ||
                     std::holds_alternative<wire::Ask>(call.command) ||
                     std::holds_alternative<wire::Step>(call.command);
  if (sends && !call.outcome && result.failure && !result.failure->current) {
    call.outcome = {.op = std::string(wire::OpOf(call.command)), .refusal = result.failure};
    clients_.Remember(call);
  }
  Answer(call, std::move(result));
}

void CallQueue::Answer(const Call& call, TryResult result) {
  const bool durable = parts_.context.policy.topology().durability == topologies::Durability::kDisk;
  if (result.failure) result.frame = wire::EncodeFailure(call.id, std::move(*result.failure));
  if (result.frame.empty() && !durable) return;
  // Whatever loses an unsynced write on this machine ends its sandboxes too.
  const bool may_go_ahead = result.is_delivery && call.client.life != kOperatorLife;
  outgoing_bytes_ += result.frame.size();
  outgoing_.push_back({call.connection, std::move(result.frame), durable && !may_go_ahead});
}

void CallQueue::Retry(uint64_t turn, bool expired) {
  Call& call = waits_.Get(turn);
  call.expired = expired;
  TryResult result = handlers_.Try(call, stopped_);
  if (!result.awaited.empty()) {
    BH_CHECK(!expired);
    return waits_.Rearm(turn, std::move(result.awaited));
  }
  if (Instance* caller = parts_.roster.FindLiving(call.client.life)) parts_.roster.Wake(*caller);
  Conclude(call, std::move(result));
  waits_.Remove(turn);
}

void CallQueue::Wake(const Signal& signal) {
  const bool is_mail = KindOf(signal) == SignalKind::kMail;
  const std::string_view mailbox = std::string_view(signal).substr(1);
  for (auto turn = waits_.NextWaiting(signal); turn; turn = waits_.NextWaiting(signal, *turn)) {
    if (is_mail && parts_.flow.mailboxes().DepthOf(mailbox).ready == 0) return;
    if (is_backed_up()) return waits_.Raise(signal);
    Retry(*turn, false);
    if (IsTakenInTurn(signal) && waits_.NextWaiting(signal) == turn) return;
  }
}

void CallQueue::WakeAll() {
  for (const uint64_t turn : waits_.AllTurns()) Retry(turn, false);
}

void CallQueue::RefuseAll(const Error& error) {
  for (const uint64_t turn : waits_.AllTurns()) {
    Answer(waits_.Get(turn), error);
    waits_.Remove(turn);
  }
}

void CallQueue::ExpireDue() {
  for (auto due = waits_.NextDeadline(); due && due->first <= parts_.context.now && !is_backed_up();
       due = waits_.NextDeadline()) {
    Retry(due->second, true);
  }
}

std::vector<MessageRecord> CallQueue::Dismiss(const ClientId& client) {
  for (const uint64_t turn : waits_.TurnsOf(client)) waits_.Remove(turn);
  std::vector<MessageRecord> held;
  if (!clients_.End(client)) return held;
  locks_.ReleaseAll(client);
  for (const MessageId id : parts_.flow.table().HeldBy(client.life)) {
    MessageRecord record = parts_.flow.table().Get(id);
    if (record.delivery->client == client.name) held.push_back(std::move(record));
  }
  return held;
}

void CallQueue::EndClient(const ClientId& client) {
  for (const MessageRecord& record : Dismiss(client)) parts_.roster.Forfeit(record);
}

void CallQueue::EndLife(LifeId life) {
  for (const ClientId& client : clients_.Of(life)) Dismiss(client);
  clients_.ForgetOutcomes(life);
  parts_.receiver_calls.Forget(life);
}

void CallQueue::EndUnnamedClients() {
  for (const auto& [client, process] : clients_.Absent()) {
    if (!Clients::IsUnnamed(client.name)) continue;
    for (const MessageRecord& record : Dismiss(client)) {
      parts_.flow.Return(record, "the broker restarted, and its holder had given no `client`",
                         /*reclaimable=*/true);
    }
  }
}

void CallQueue::EndAbsentClients(const std::string& why) {
  for (const auto& [client, process] : clients_.Absent()) {
    for (const MessageRecord& record : Dismiss(client)) parts_.flow.Return(record, why);
  }
}

bool CallQueue::is_backed_up() const { return outgoing_bytes_ >= kMostOutgoingBytes; }

std::vector<Outgoing> CallQueue::TakeOutgoing() {
  outgoing_bytes_ = 0;
  return std::exchange(outgoing_, {});
}

}  // namespace bulkhead::core
