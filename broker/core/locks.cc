#include "broker/core/locks.h"

#include "base/format.h"
#include "base/text.h"
#include "broker/core/boards.h"

namespace bulkhead::core {

Locks::Locks(Context& context, Clients& clients) : context_(context), clients_(clients) {
  for (const auto& [key, value] : context_.ledger.Rows(Key(Table::kLock))) {
    const Held& held = held_[key] = DecodeRow<Held>(value);
    by_client_[{held.life, held.client}].insert(key);
  }
}

TryResult Locks::Lock(Call& call, const wire::Lock& lock) {
  BH_TRY(context_.policy.RouteBoardWrite(call.caller, lock.board));
  BH_TRY(CheckKey(lock.key));
  const std::string key = Key(Table::kLock, lock.board, lock.key);
  const auto holder = held_.find(key);
  const auto mine = by_client_.find(call.client);
  if (call.outcome && mine != by_client_.end() && mine->second.contains(key)) {
    return TryResult::Of(call, wire::Empty{});
  }
  Signal free = SignalOf(SignalKind::kLock, key);
  if (holder != held_.end() || context_.waits.IsAwaitedBefore(free, call.turn)) {
    if (!call.expired) return TryResult::Await({std::move(free)});
    return Fail(Code::kTimeout, "the lock {} on {} is still held{}", Excerpt(lock.key), lock.board,
                holder == held_.end() ? "" : " by " + holder->second.by);
  }
  size_t count = 0;
  for (auto next = by_client_.lower_bound({call.client.life, {}});
       next != by_client_.end() && next->first.life == call.client.life; ++next) {
    count += next->second.size();
  }
  if (count >= context_.limits.waiting_calls) {
    return Fail(Code::kTooLarge, "{} holds {} locks (limits.waiting_calls); unlock some",
                call.caller, count);
  }
  const Held& held = held_[key] = {lock.board,       lock.key,         call.caller,
                                   call.client.life, call.client.name, lock.cause};
  by_client_[call.client].insert(key);
  context_.ledger.Insert(key, wire::Encode(held));
  context_.Record(LockChanged{held.board, held.key, held.by, true});
  clients_.NoteHolding(call.client);
  call.outcome = {std::string(wire::Lock::kOp)};
  clients_.Remember(call);
  return TryResult::Of(call, wire::Empty{});
}

TryResult Locks::Unlock(Call& call, const wire::Unlock& unlock) {
  if (call.outcome) return TryResult::Of(call, wire::Empty{});
  std::string key = Key(Table::kLock, unlock.board, unlock.key);
  const auto mine = by_client_.find(call.client);
  if (mine == by_client_.end() || !mine->second.contains(key)) {
    return Fail(Code::kNotHeld, "this client does not hold the lock {} on {}", Excerpt(unlock.key),
                Excerpt(unlock.board));
  }
  Release(std::move(key));
  call.outcome = {std::string(wire::Unlock::kOp)};
  clients_.Remember(call);
  return TryResult::Of(call, wire::Empty{});
}

const Locks::Held* Locks::Find(const wire::Lock& lock) const {
  const auto found = held_.find(Key(Table::kLock, lock.board, lock.key));
  return found == held_.end() ? nullptr : &found->second;
}

void Locks::Release(std::string key) {
  const Held held = std::move(held_.extract(key).mapped());
  const auto owner = by_client_.find({held.life, held.client});
  owner->second.erase(key);
  if (owner->second.empty()) by_client_.erase(owner);
  context_.Record(LockChanged{held.board, held.key, held.by, false});
  context_.Raise(SignalKind::kLock, key);
  context_.ledger.Erase(key);
}

void Locks::ReleaseAll(const ClientId& client) {
  for (auto mine = by_client_.find(client); mine != by_client_.end();
       mine = by_client_.find(client)) {
    Release(*mine->second.begin());
  }
}

}  // namespace bulkhead::core
