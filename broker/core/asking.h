#pragma once

#include "broker/core/grants.h"
#include "broker/core/message_flow.h"
#include "broker/core/stalls.h"

namespace bulkhead::core {

// The operations of whoever has sent a message. Any replica of its sender may use them, since one
// may take over another's work, and so may the operator.
class Asking {
 public:
  Asking(Context& context, MessageFlow& post, Grants& grants, const Stalls& stalls)
      : context_(context), post_(post), grants_(grants), stalls_(stalls) {}

  // The second half of an `ask`, once its request is sent.
  TryResult AwaitReply(const Call& call, MessageId request);
  TryResult Wait(Call& call, const wire::Wait& wait);
  TryResult Follow(const Call& call, const wire::Follow& follow);
  TryResult Status(const Call& call, const wire::Status& status);
  TryResult Cancel(const Call& call, const wire::Cancel& cancel);

 private:
  // Both are missing once a message has ended and is no longer kept.
  struct Whereabouts {
    std::optional<Ticket> ticket;
    std::optional<Settled> settled;
  };

  Result<Whereabouts> Locate(const Call& call, MessageId id) const;
  Result<Whereabouts> LocateRequest(const Call& call, MessageId id) const;
  wire::Reply Collect(const Call& call, Settled settled);
  TryResult GatherReplies(const Call& call, const wire::Wait& wait);

  Context& context_;
  MessageFlow& post_;
  Grants& grants_;
  const Stalls& stalls_;
};

}  // namespace bulkhead::core
