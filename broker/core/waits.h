#pragma once

// The calls that cannot be answered yet, and the signals that have been raised for them.

#include <deque>
#include <map>
#include <set>

#include "broker/core/call.h"

namespace bulkhead::core {

enum class SignalKind : char {
  kMail = 'M',      // A mailbox has something to deliver.
  kRoom = 'R',      // A mailbox has shrunk, or closed.
  kAnswer = 'A',    // A request has ended, for the `ask` that sent it.
  kEnd = 'E',       // A request has ended, for anyone else.
  kPiece = 'P',     // A request has more output.
  kRelease = 'H',   // A hold has ended.
  kOverdue = 'O',   // A held request has timed out, for a holder that asked for grace.
  kBoard = 'B',     // A board was written.
  kLock = 'L',      // A lock is free.
  kInstance = 'I',  // An instance has no life any more.
  kBudget = 'U',    // A budget has been raised.
};

inline Signal SignalOf(SignalKind kind, std::string_view name) {
  return std::string(1, static_cast<char>(kind)).append(name);
}

inline Signal SignalOf(SignalKind kind, MessageId id) {
  return SignalOf(kind, {reinterpret_cast<const char*>(&id.value), sizeof id.value});
}

inline SignalKind KindOf(const Signal& signal) { return static_cast<SignalKind>(signal[0]); }

// Room and locks go to those who wait for them strictly in turn.
inline bool IsTakenInTurn(const Signal& signal) {
  return KindOf(signal) == SignalKind::kRoom || KindOf(signal) == SignalKind::kLock;
}

// "a reply from coder". Empty for a call that only watches, while its agent works.
std::string WhatIsAwaited(const Call& call);

class Waits {
 public:
  struct Load {
    size_t calls = 0;
    size_t bytes = 0;
  };

  void Add(Call&& call, std::vector<Signal> awaited);
  void Rearm(uint64_t turn, std::vector<Signal> awaited);
  void Remove(uint64_t turn);

  Call& Get(uint64_t turn) { return waiting_.at(turn).call; }
  Call* Find(const ClientId& client, uint64_t id);
  std::vector<uint64_t> TurnsOf(const ClientId& client) const;
  std::vector<const Call*> SomeOf(LifeId life, size_t most) const;
  std::vector<uint64_t> AllTurns() const;
  Load LoadOf(LifeId life) const;

  // The first call after `turn` that waits for the signal.
  std::optional<uint64_t> NextWaiting(const Signal& signal, uint64_t turn = 0) const;
  bool IsAwaited(const Signal& signal) const { return NextWaiting(signal).has_value(); }
  bool IsAwaitedBefore(const Signal& signal, uint64_t turn) const {
    return NextWaiting(signal).value_or(turn) < turn;
  }

  // A signal that nobody waits for is dropped, unless it is of mail.
  void Raise(Signal signal);
  std::optional<Signal> TakeRaised();
  bool has_raised() const { return !raised_.empty(); }

  // The earliest deadline, and the turn of its call.
  std::optional<std::pair<Instant, uint64_t>> NextDeadline() const;

 private:
  struct Waiting {
    explicit Waiting(Call&& waiting) : call(std::move(waiting)) {}

    Call call;
    std::vector<Signal> awaited;
    size_t bytes = 0;
  };

  void Arm(Waiting& waiting, std::vector<Signal> awaited);
  void Disarm(Waiting& waiting);

  std::map<uint64_t, Waiting> waiting_;
  std::set<std::pair<Signal, uint64_t>> by_signal_;
  std::set<std::pair<Instant, uint64_t>> by_deadline_;
  std::map<std::pair<ClientId, uint64_t>, uint64_t> by_call_;
  std::map<LifeId, Load> loads_;
  std::deque<Signal> raised_;
};

}  // namespace bulkhead::core
