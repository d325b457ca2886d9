#pragma once

// The table from each operation of the agents' wire to the part of the core that does it.

#include "broker/core/atomic_step.h"
#include "broker/core/locks.h"
#include "broker/core/sender_calls.h"

namespace bulkhead::core {

class CallHandlers {
 public:
  CallHandlers(const AtomicStep::Parts& parts, Clients& clients, Locks& locks, const Stalls& stalls,
               std::string session);

  // `stopped` is why the session takes no messages, if it does not.
  TryResult Try(Call& call, const std::optional<Error>& stopped);

 private:
  TryResult Do(Call& call, wire::Send& send);
  TryResult Do(Call& call, wire::Ask& ask);
  TryResult Do(Call& call, wire::Respond& reply);
  TryResult Do(Call& call, wire::Ack& ack);
  TryResult Do(Call& call, wire::Nack& nack);
  TryResult Do(Call& call, wire::BoardSet& write);
  TryResult Do(Call& call, wire::Step& step);
  TryResult Do(Call& call, wire::Stop& stop);
  TryResult Do(Call& call, wire::Whoami& whoami) const;
  static TryResult Do(Call& call, wire::Bye& /*bye*/) { return TryResult::Of(call, wire::Empty{}); }
  TryResult Do(Call& call, wire::Recv& op) const { return parts_.receiver_calls.Recv(call, op); }
  TryResult Do(Call& call, wire::Hold& op) const { return parts_.receiver_calls.Hold(call, op); }
  TryResult Do(Call& call, wire::Renew& op) const { return parts_.receiver_calls.Renew(call, op); }
  TryResult Do(Call& call, wire::WatchHold& op) const {
    return parts_.receiver_calls.WatchHold(call, op);
  }
  TryResult Do(Call& call, wire::Stream& op) const {
    return parts_.receiver_calls.Stream(call, op);
  }
  TryResult Do(Call& call, wire::Wait& op) { return sender_calls_.Wait(call, op); }
  TryResult Do(Call& call, wire::Follow& op) { return sender_calls_.Follow(call, op); }
  TryResult Do(Call& call, wire::Status& op) { return sender_calls_.Status(call, op); }
  TryResult Do(Call& call, wire::Cancel& op) { return sender_calls_.Cancel(call, op); }
  TryResult Do(Call& call, wire::BoardGet& op) const { return parts_.boards.Get(call, op); }
  TryResult Do(Call& call, wire::BoardList& op) const { return parts_.boards.List(call, op); }
  TryResult Do(Call& call, wire::BoardWatch& op) const { return parts_.boards.Watch(call, op); }
  TryResult Do(Call& call, wire::Lock& op) { return locks_.Lock(call, op); }
  TryResult Do(Call& call, wire::Unlock& op) { return locks_.Unlock(call, op); }

  // Returns why the step cannot happen, or nothing once it has happened, in any try of the call.
  std::optional<TryResult> TakeStep(Call& call, wire::Step& step);
  template <class Op>
  std::optional<TryResult> SendOne(Call& call, Op& op, wire::StepSend send);

  AtomicStep::Parts parts_;
  Clients& clients_;
  Locks& locks_;
  SenderCalls sender_calls_;
  std::string session_;
  bool open_ = true;
};

}  // namespace bulkhead::core
