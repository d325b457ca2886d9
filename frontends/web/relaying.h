#pragma once

// The steps that operations share.

#include "frontends/web/operations.h"

namespace bulkhead::web {

// Gives the client an outcome, with the tickets for its attachments if it needs those.
Result<void> Deliver(const OperationCall& call, OperationResult outcome);
Result<void> DeliverFailure(const OperationCall& call, const wire::Failure& failure);
// On a socket, as answers that have `more`.
WebCaller::OnStall DeliverStalls(const OperationCall& call);

// Makes a call, and delivers its failure or else lets `then` deliver what it makes of the answer.
template <class Op>
void RelayWith(const OperationCall& call, const Op& op, WebCaller::Then then) {
  WebCaller::OnStall on_stall;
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

WebCaller::Then DeliverAsItIs(const OperationCall& call);

template <class Op>
Result<void> Relay(const OperationCall& call, const PackedFields& fields) {
  BH_ASSIGN(const Op op, fields.As<Op>());
  RelayWith(call, op, DeliverAsItIs(call));
  return {};
}

// messages.cc
Result<void> SendMessage(const OperationCall& call, PackedFields fields);
Result<void> AskMessage(const OperationCall& call, PackedFields fields);
Result<void> ReceiveMessages(const OperationCall& call, PackedFields fields);
Result<void> ReplyToMessage(const OperationCall& call, PackedFields fields);
Result<void> AcknowledgeMessage(const OperationCall& call, PackedFields fields);
Result<void> AwaitReply(const OperationCall& call, PackedFields fields);
Result<void> MessageStatus(const OperationCall& call, PackedFields fields);
Result<void> CancelMessage(const OperationCall& call, PackedFields fields);
// Takes `message` and `ticket`. Ids are easy to guess, so the holder of a token needs both.
Result<wire::MessageId> TakeMessage(const WebCaller& caller, PackedFields& fields);

// following.cc
Result<void> FollowEvents(const OperationCall& call, PackedFields fields);
Result<void> FollowLogs(const OperationCall& call, PackedFields fields);
Result<void> FollowStream(const OperationCall& call, PackedFields fields);

}  // namespace bulkhead::web
