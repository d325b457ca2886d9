#include "broker/core/waits.h"

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::core {

std::string WhatIsAwaited(const Call& call) {
  const auto describe = [&]<class Op>(const Op& op) -> std::string {
    if constexpr (std::is_same_v<Op, wire::Recv>) return op.from ? "mail from " + *op.from : "mail";
    if constexpr (std::is_same_v<Op, wire::Send>) return "room at " + op.to;
    if constexpr (std::is_same_v<Op, wire::Ask>)
      return (call.outcome ? "a reply from " : "room at ") + op.to;
    if constexpr (std::is_same_v<Op, wire::Step>) return "room in a mailbox";
    if constexpr (std::is_same_v<Op, wire::Wait>) {
      return "the reply to " + op.messages[call.progress.value_or(0)].ToString();
    }
    if constexpr (std::is_same_v<Op, wire::Follow>) return "the reply to " + op.message.ToString();
    if constexpr (std::is_same_v<Op, wire::BoardWatch>) return "a write to " + op.board;
    if constexpr (std::is_same_v<Op, wire::Lock>)
      return Format("the lock {} on {}", Excerpt(op.key), op.board);
    return "";
  };
  return std::visit(describe, call.command);
}

void Waits::Arm(Waiting& waiting, std::vector<Signal> awaited) {
  constexpr size_t kBytesPerSignal = 128;
  waiting.awaited = std::move(awaited);
  for (const Signal& signal : waiting.awaited) by_signal_.emplace(signal, waiting.call.turn);
  waiting.bytes = waiting.call.size + kBytesPerSignal * waiting.awaited.size();
  Load& load = loads_[waiting.call.client.life];
  ++load.calls;
  load.bytes += waiting.bytes;
}

void Waits::Disarm(Waiting& waiting) {
  for (const Signal& signal : waiting.awaited) {
    by_signal_.erase({signal, waiting.call.turn});
    if (IsTakenInTurn(signal)) Raise(signal);
  }
  const auto load = loads_.find(waiting.call.client.life);
  load->second.bytes -= waiting.bytes;
  if (--load->second.calls == 0) loads_.erase(load);
}

void Waits::Add(Call&& call, std::vector<Signal> awaited) {
  const uint64_t turn = call.turn;
  if (call.deadline) by_deadline_.emplace(*call.deadline, turn);
  by_call_[{call.client, call.id}] = turn;
  Arm(waiting_.try_emplace(turn, std::move(call)).first->second, std::move(awaited));
}

void Waits::Rearm(uint64_t turn, std::vector<Signal> awaited) {
  Waiting& waiting = waiting_.at(turn);
  if (waiting.awaited == awaited) return;
  Disarm(waiting);
  Arm(waiting, std::move(awaited));
}

void Waits::Remove(uint64_t turn) {
  const auto found = waiting_.find(turn);
  Call& call = found->second.call;
  Disarm(found->second);
  if (call.deadline) by_deadline_.erase({*call.deadline, turn});
  by_call_.erase({std::move(call.client), call.id});
  waiting_.erase(found);
}

Call* Waits::Find(const ClientId& client, uint64_t id) {
  const auto found = by_call_.find({client, id});
  return found == by_call_.end() ? nullptr : &Get(found->second);
}

std::vector<uint64_t> Waits::TurnsOf(const ClientId& client) const {
  std::vector<uint64_t> turns;
  for (auto next = by_call_.lower_bound({client, 0});
       next != by_call_.end() && next->first.first == client; ++next) {
    turns.push_back(next->second);
  }
  return turns;
}

std::vector<const Call*> Waits::SomeOf(LifeId life, size_t most) const {
  std::vector<const Call*> calls;
  for (auto next = by_call_.lower_bound({{life}, 0});
       next != by_call_.end() && next->first.first.life == life && calls.size() < most; ++next) {
    calls.push_back(&waiting_.at(next->second).call);
  }
  return calls;
}

std::vector<uint64_t> Waits::AllTurns() const {
  std::vector<uint64_t> turns;
  turns.reserve(waiting_.size());
  for (const auto& [turn, waiting] : waiting_) turns.push_back(turn);
  return turns;
}

Waits::Load Waits::LoadOf(LifeId life) const {
  const auto found = loads_.find(life);
  return found == loads_.end() ? Load{} : found->second;
}

std::optional<uint64_t> Waits::NextWaiting(const Signal& signal, uint64_t turn) const {
  const auto found = by_signal_.upper_bound({signal, turn});
  if (found == by_signal_.end() || found->first != signal) return std::nullopt;
  return found->second;
}

void Waits::Raise(Signal signal) {
  if (!raised_.empty() && raised_.back() == signal) return;
  if (KindOf(signal) == SignalKind::kMail || IsAwaited(signal)) {
    raised_.push_back(std::move(signal));
  }
}

std::optional<Signal> Waits::TakeRaised() {
  if (raised_.empty()) return std::nullopt;
  Signal signal = std::move(raised_.front());
  raised_.pop_front();
  return signal;
}

std::optional<std::pair<Instant, uint64_t>> Waits::NextDeadline() const {
  if (by_deadline_.empty()) return std::nullopt;
  return *by_deadline_.begin();
}

}  // namespace bulkhead::core
