#include "frontends/web/relaying.h"

#include <tuple>

namespace bulkhead::web {

Result<void> Deliver(const OperationCall& call, OperationResult result) {
  if (call.caller.scope()) {
    (result.error ? *result.error : result.fields).AddTickets([&](std::string_view ref) {
      return call.caller.Ticket(ref);
    });
  }
  return call.answer(result);
}

Result<void> DeliverFailure(const OperationCall& call, const wire::Failure& failure) {
  TicketedFailure told{failure};
  if (told.stall) {
    // The stall's words end the message, and may name agents that the token does not see.
    told.stall = call.caller.ShownStall(*failure.stall);
    told.message.replace(told.message.size() - failure.stall->message.size(), std::string::npos,
                         told.stall->message);
  }
  const Error shown = call.caller.Shown(told.ToError());
  told.message = shown.message;
  if (told.request) told.ticket = call.caller.Ticket(told.request->ToString());
  return Deliver(call, {.error = PackedFields::Of(told), .code = shown.code});
}

WebCaller::OnStall DeliverStalls(const OperationCall& call) {
  return [call](const wire::Stall& stall) {
    // If this fails, so does the socket's next read.
    std::ignore = Deliver(call, {PackedFields().Add("stall", call.caller.ShownStall(stall)), true});
  };
}

WebCaller::Then DeliverAsItIs(const OperationCall& call) {
  return [call](const Answered& answered) -> Result<void> {
    BH_ASSIGN(PackedFields fields, call.caller.FieldsOf(answered));
    return Deliver(call, {std::move(fields)});
  };
}

}  // namespace bulkhead::web
