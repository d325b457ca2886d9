#pragma once

// The calls of whoever has sent a message: `wait`, `follow`, `status`, `cancel` and the wait of an
// `ask`. Any replica of the sender may make them, since one may take over another's work, and so
// may the operator.

#include "broker/core/grants.h"
#include "broker/core/message_flow.h"
#include "broker/core/stalls.h"

namespace bulkhead::core {

class SenderCalls {
 public:
  SenderCalls(Context& context, MessageFlow& flow, Grants& grants, const Stalls& stalls)
      : context_(context), flow_(flow), grants_(grants), stalls_(stalls) {}

  // The second half of an `ask`, once its request is sent.
  TryResult AwaitReply(const Call& call, MessageId request);
  TryResult Wait(Call& call, const wire::Wait& wait);
  TryResult Follow(const Call& call, const wire::Follow& follow);
  TryResult Status(const Call& call, const wire::Status& status);
  TryResult Cancel(const Call& call, const wire::Cancel& cancel);

 private:
  // Both are missing once a message has ended and is no longer kept.
  struct Whereabouts {
    std::optional<MessageRecord> record;
    std::optional<Settled> settled;
  };

  Result<Whereabouts> Locate(const Call& call, MessageId id) const;
  Result<Whereabouts> LocateRequest(const Call& call, MessageId id) const;
  wire::Reply Collect(const Call& call, Settled settled);
  TryResult GatherReplies(const Call& call, const wire::Wait& wait);

  Context& context_;
  MessageFlow& flow_;
  Grants& grants_;
  const Stalls& stalls_;
};

}  // namespace bulkhead::core
