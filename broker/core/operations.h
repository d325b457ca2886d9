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
  Verdict Try(Call& call, const std::optional<Error>& stopped);

 private:
  Verdict Do(Call& call, wire::Send& send);
  Verdict Do(Call& call, wire::Ask& ask);
  Verdict Do(Call& call, wire::Respond& reply);
  Verdict Do(Call& call, wire::Ack& ack);
  Verdict Do(Call& call, wire::Nack& nack);
  Verdict Do(Call& call, wire::BoardSet& write);
  Verdict Do(Call& call, wire::Step& step);
  Verdict Do(Call& call, wire::Stop& stop);
  Verdict Do(Call& call, wire::Whoami& whoami) const;
  static Verdict Do(Call& call, wire::Bye& /*bye*/) { return Verdict::Of(call, wire::Empty{}); }
  Verdict Do(Call& call, wire::Recv& op) const { return parts_.reading.Recv(call, op); }
  Verdict Do(Call& call, wire::Hold& op) const { return parts_.reading.Hold(call, op); }
  Verdict Do(Call& call, wire::Renew& op) const { return parts_.reading.Renew(call, op); }
  Verdict Do(Call& call, wire::WatchHold& op) const { return parts_.reading.WatchHold(call, op); }
  Verdict Do(Call& call, wire::Stream& op) const { return parts_.reading.Stream(call, op); }
  Verdict Do(Call& call, wire::Wait& op) { return asking_.Wait(call, op); }
  Verdict Do(Call& call, wire::Follow& op) { return asking_.Follow(call, op); }
  Verdict Do(Call& call, wire::Status& op) { return asking_.Status(call, op); }
  Verdict Do(Call& call, wire::Cancel& op) { return asking_.Cancel(call, op); }
  Verdict Do(Call& call, wire::BoardGet& op) const { return parts_.boards.Get(call, op); }
  Verdict Do(Call& call, wire::BoardList& op) const { return parts_.boards.List(call, op); }
  Verdict Do(Call& call, wire::BoardWatch& op) const { return parts_.boards.Watch(call, op); }
  Verdict Do(Call& call, wire::Lock& op) { return locks_.Lock(call, op); }
  Verdict Do(Call& call, wire::Unlock& op) { return locks_.Unlock(call, op); }

  // Nothing once the step has happened, in this try or an earlier one.
  std::optional<Verdict> TakeStep(Call& call, wire::Step& step);
  template <class Op>
  std::optional<Verdict> SendOne(Call& call, Op& op, wire::StepSend send);

  Step::Parts parts_;
  Clients& clients_;
  Locks& locks_;
  Asking asking_;
  std::string session_;
  bool open_ = true;
};

}  // namespace bulkhead::core
