#pragma once

// The steps that operations share.

#include "frontends/web/operations.h"

namespace bulkhead::web {

// Gives the client an outcome, with the tickets for its attachments if it needs those.
Result<void> Deliver(const Invocation& call, Outcome outcome);
Result<void> DeliverFailure(const Invocation& call, const wire::Failure& failure);
// On a socket, as answers that have `more`.
Caller::OnStall DeliverStalls(const Invocation& call);

// Makes a call, and delivers its failure or else lets `then` deliver what it makes of the answer.
template <class Op>
void RelayWith(const Invocation& call, const Op& op, Caller::Then then) {
  Caller::OnStall on_stall;
  if constexpr (requires { op.notices; }) {
    if (op.notices.value_or(false) && call.repeats) on_stall = DeliverStalls(call);
  }
  call.caller.Start(
      op,
      [call, then = std::move(then)](const Answered& answered) {
        return answered.failure ? DeliverFailure(call, *answered.failure) : then(answered);
      },
      std::move(on_stall));
}

Caller::Then DeliverAsItIs(const Invocation& call);

template <class Op>
Result<void> Relay(const Invocation& call, const Fields& fields) {
  BH_ASSIGN(const Op op, fields.As<Op>());
  RelayWith(call, op, DeliverAsItIs(call));
  return {};
}

// messages.cc
Result<void> SendMessage(const Invocation& call, Fields fields);
Result<void> AskMessage(const Invocation& call, Fields fields);
Result<void> ReceiveMessages(const Invocation& call, Fields fields);
Result<void> ReplyToMessage(const Invocation& call, Fields fields);
Result<void> AcknowledgeMessage(const Invocation& call, Fields fields);
Result<void> AwaitReply(const Invocation& call, Fields fields);
Result<void> MessageStatus(const Invocation& call, Fields fields);
Result<void> CancelMessage(const Invocation& call, Fields fields);
// Takes `message` and `ticket`. Ids are easy to guess, so the holder of a token needs both.
Result<wire::MessageId> TakeMessage(const Caller& caller, Fields& fields);

// following.cc
Result<void> FollowEvents(const Invocation& call, Fields fields);
Result<void> FollowLogs(const Invocation& call, Fields fields);
Result<void> FollowStream(const Invocation& call, Fields fields);

}  // namespace bulkhead::web
