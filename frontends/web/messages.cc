// Sending and receiving the operator's own messages.

#include "base/format.h"
#include "base/text.h"
#include "frontends/web/relaying.h"

namespace bulkhead::web {
namespace {

template <class Op>
Result<void> SendOrAsk(const OperationCall& call, Op op) {
  if (op.to.empty()) return Error{Code::kInvalid, "name the receiver in `to`"};
  if (const std::optional<TokenScope>& scope = call.caller.scope()) {
    if (!scope->SendsTo(op.to)) {
      return Fail(Code::kDenied, "this token does not send to \"{}\"; it sends to: {}",
                  Excerpt(op.to), scope->send_to.empty() ? "nobody" : Join(scope->send_to));
    }
    if (op.cause || op.template_) BH_TRY(call.caller.NeedAdministrator());
    // A repeated key gives the first message, which must not be somebody else's.
    if (op.key) op.key = call.caller.site().signer.Sign("key", wire::Encode(*scope) + *op.key);
  }
  RelayWith(call, op, [call](const Answered& answered) -> Result<void> {
    BH_ASSIGN(const auto sent, answered.As<wire::Send::Answer>());
    BH_ASSIGN(PackedFields answer, call.caller.FieldsOf(answered));
    return Deliver(call, {answer.Add("ticket", call.caller.Ticket(sent.message.ToString()))});
  });
  return {};
}

// Mail is acknowledged only once it has left, so a dropped connection repeats it and loses none.
Result<void> HandOver(const OperationCall& call, ReceiveMessages::Answer received, bool hold) {
  WebCaller& caller = call.caller;
  wire::Ack ack;
  for (TicketedMessage& message : received.messages) {
    if (!hold && !message.request) {
      ack.messages.push_back(message.id);
      continue;
    }
    std::ignore = caller.Call(wire::Hold{message.id});  // Its sender may have just cancelled it.
    if (!caller.scope() || caller.scope()->SendsTo(message.from)) {
      message.ticket = caller.Ticket(message.id.ToString());
    }
  }
  BH_TRY(Deliver(call, {PackedFields::Of(received)}));
  if (!ack.messages.empty() && !caller.Call(ack)) {
    // One message that was cancelled meanwhile fails the whole `ack`.
    for (const wire::MessageId id : ack.messages) std::ignore = caller.Call(wire::Ack{{id}});
  }
  return {};
}

}  // namespace

Result<void> Handle(const OperationCall& call, SendMessage send) {
  return SendOrAsk(call, std::move(send));
}

Result<void> Handle(const OperationCall& call, AskMessage ask) {
  return SendOrAsk(call, std::move(ask));
}

Result<void> Handle(const OperationCall& call, const ReceiveMessages& receive) {
  if (receive.hold) BH_TRY(call.caller.NeedAdministrator());
  if (call.caller.scope() && !receive.from) {
    return Error{Code::kDenied, "name an agent that this token sees in `from`"};
  }
  BH_TRY(call.caller.NeedToSee(receive.from.value_or("")));
  wire::Recv recv = static_cast<const wire::Recv&>(receive);
  recv.timeout_ms = recv.timeout_ms.value_or(Duration());
  RelayWith(call, recv, [call, hold = receive.hold](const Answered& answered) -> Result<void> {
    BH_ASSIGN(auto received, answered.As<ReceiveMessages::Answer>());
    return HandOver(call, std::move(received), hold);
  });
  return {};
}

Result<void> Handle(const OperationCall& call, const AckMessage& ack) {
  if (!ack.message) return NoMessageGiven();
  RelayWith(call, wire::Ack{{*ack.message}}, DeliverAsItIs(call));
  return {};
}

Result<void> Handle(const OperationCall& call, const AwaitReply& await) {
  const wire::Wait wait{
      .messages = {await.message}, .timeout_ms = await.timeout_ms, .notices = await.notices};
  RelayWith(call, wait, [call](const Answered& answered) -> Result<void> {
    BH_ASSIGN(const auto ended, answered.As<wire::Wait::Answer>());
    return Deliver(call, {PackedFields::Of(AwaitReply::Answer{ended.replies.at(0)})});
  });
  return {};
}

Result<void> Handle(const OperationCall& call, const wire::Status& status) {
  RelayWith(call, status, [call](const Answered& answered) -> Result<void> {
    BH_ASSIGN(auto found, answered.As<wire::Status::Answer>());
    if (found.stall) found.stall = call.caller.ShownStall(*found.stall);
    return Deliver(call, {PackedFields::Of(found)});
  });
  return {};
}

}  // namespace bulkhead::web
