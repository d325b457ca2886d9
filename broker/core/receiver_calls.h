#pragma once

// The calls of whoever receives a message: `recv`, `hold`, `renew`, `watch_hold` and `stream`.
// Settling a message is in atomic_step.h.

#include "broker/core/clients.h"
#include "broker/core/roster.h"

namespace bulkhead::core {

class ReceiverCalls {
 public:
  ReceiverCalls(Context& context, MessageFlow& flow, Roster& roster, Grants& grants,
                Clients& clients)
      : context_(context), flow_(flow), roster_(roster), grants_(grants), clients_(clients) {}

  TryResult Recv(Call& call, const wire::Recv& recv);
  TryResult Hold(const Call& call, const wire::Hold& hold);
  TryResult Renew(const Call& call, const wire::Renew& renew);
  TryResult WatchHold(const Call& call, const wire::WatchHold& watch);
  TryResult Stream(Call& call, wire::Stream& stream);

  // The record of a message that the caller's life may settle.
  Result<MessageRecord> FindHeld(const Call& call, MessageId id) const;

  void Forget(LifeId life) { turns_.erase(life); }

 private:
  std::optional<MessageId> Pick(const Call& call, const std::vector<std::string>& mailboxes,
                                const std::optional<std::string>& from);
  wire::Recv::Answer Repeat(const Call& call) const;

  Context& context_;
  MessageFlow& flow_;
  Roster& roster_;
  Grants& grants_;
  Clients& clients_;
  // For each reader, how many messages each sender has had delivered in the present round.
  std::map<LifeId, std::map<std::string, uint32_t>> turns_;
};

}  // namespace bulkhead::core
