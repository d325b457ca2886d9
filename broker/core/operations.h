#pragma once

#include "broker/core/asking.h"
#include "broker/core/locks.h"
#include "broker/core/step.h"

namespace bulkhead::core {

// Takes each of the wire's operations to the part of the core that does it.
class Operations {
 public:
  Operations(const Step::Parts& parts, Clients& clients, Locks& locks, const Stalls& stalls,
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
  TryResult Do(Call& call, wire::Recv& op) const { return parts_.reading.Recv(call, op); }
  TryResult Do(Call& call, wire::Hold& op) const { return parts_.reading.Hold(call, op); }
  TryResult Do(Call& call, wire::Renew& op) const { return parts_.reading.Renew(call, op); }
  TryResult Do(Call& call, wire::WatchHold& op) const { return parts_.reading.WatchHold(call, op); }
  TryResult Do(Call& call, wire::Stream& op) const { return parts_.reading.Stream(call, op); }
  TryResult Do(Call& call, wire::Wait& op) { return asking_.Wait(call, op); }
  TryResult Do(Call& call, wire::Follow& op) { return asking_.Follow(call, op); }
  TryResult Do(Call& call, wire::Status& op) { return asking_.Status(call, op); }
  TryResult Do(Call& call, wire::Cancel& op) { return asking_.Cancel(call, op); }
  TryResult Do(Call& call, wire::BoardGet& op) const { return parts_.boards.Get(call, op); }
  TryResult Do(Call& call, wire::BoardList& op) const { return parts_.boards.List(call, op); }
  TryResult Do(Call& call, wire::BoardWatch& op) const { return parts_.boards.Watch(call, op); }
  TryResult Do(Call& call, wire::Lock& op) { return locks_.Lock(call, op); }
  TryResult Do(Call& call, wire::Unlock& op) { return locks_.Unlock(call, op); }

  // Nothing once the step has happened, in this try or an earlier one.
  std::optional<TryResult> TakeStep(Call& call, wire::Step& step);
  template <class Op>
  std::optional<TryResult> SendOne(Call& call, Op& op, wire::StepSend send);

  Step::Parts parts_;
  Clients& clients_;
  Locks& locks_;
  Asking asking_;
  std::string session_;
  bool open_ = true;
};

}  // namespace bulkhead::core
