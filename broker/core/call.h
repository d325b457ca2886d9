#pragma once

// A call of the agents' wire as the core keeps it, and what one try of it can come to.

#include <optional>
#include <string>
#include <vector>

#include "broker/core/effects.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::core {

// A client is named by its calls' `client`, or else by its connection.
struct ClientId {
  LifeId life{};
  std::string name;

  auto operator<=>(const ClientId&) const = default;
};

// What a call changed, kept so that a repeat of it changes nothing.
struct CallOutcome {
  std::string op;
  std::vector<MessageId> messages;
  std::vector<uint64_t> versions;
  std::optional<wire::Failure> refusal;

  BH_FIELDS(op, messages, versions, refusal)
};

// A call, from when it is read until it is answered.
struct Call {
  ConnectionId connection{};
  ClientId client;
  std::string caller;  // An instance's name, or the operator's.
  uint64_t id = 0;
  bool quiet = false;
  wire::AgentCall command;
  size_t size = 0;  // Of the memory that the call keeps while it waits.

  uint64_t turn = 0;  // Numbers the calls in the order of their arrival.
  std::optional<Instant> deadline;
  bool expired = false;
  std::optional<CallOutcome> outcome;  // Set once the call has had its effects, in any try.
  std::optional<size_t> progress;      // How many of a wait's requests are known to have ended.
  std::string told;                    // The words of the call's last notice, while they are true.
};

// Something that a call can wait for: a SignalKind, and then a name or an id.
using Signal = std::string;

// What one try of a call came to.
struct TryResult {
  TryResult() = default;
  TryResult(const Error& error) : failure(wire::Failure::Of(error)) {}  // NOLINT: for BH_TRY
  TryResult(wire::Failure refusal) : failure(std::move(refusal)) {}     // NOLINT

  template <class Answer>
  static TryResult Of(const Call& call, const Answer& answer) {
    TryResult result;
    if (!call.quiet) result.frame = wire::Encode(wire::AnswerHeader{call.id}, answer);
    return result;
  }

  // The call is tried again after any of the signals, and when its time has passed.
  static TryResult Await(std::vector<Signal> signals) {
    TryResult result;
    result.awaited = std::move(signals);
    return result;
  }

  std::string frame;
  std::optional<wire::Failure> failure;
  std::vector<Signal> awaited;
  bool is_delivery = false;
};

// An answer carries about this much at most, beside its first body.
inline constexpr size_t kAnswerBytes = 1 << 20;
// A page of events or of dead letters has this many at most.
inline constexpr size_t kMostInPage = 2000;

}  // namespace bulkhead::core
