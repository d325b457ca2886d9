#pragma once

// Passing an operation on to the broker, and its answer back as the client's token may see it.

#include <utility>

#include "frontends/web/handlers.h"

namespace bulkhead::web {

// Gives the client a result, with the tickets for its attachments if it needs those.
Result<void> Deliver(const OperationCall& call, OperationResult result);
Result<void> DeliverFailure(const OperationCall& call, const wire::Failure& failure);
// Tells a socket's client of each stall, in an answer that has `more`.
WebCaller::OnStall DeliverStalls(const OperationCall& call);
WebCaller::Then DeliverAsItIs(const OperationCall& call);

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

inline Error NoMessageGiven() { return {Code::kInvalid, "give a message's id in `message`"}; }

}  // namespace bulkhead::web
