// The operator's own messages.

#include "base/format.h"
#include "base/text.h"
#include "frontends/web/relaying.h"

namespace bulkhead::web {
namespace {

struct TicketedAttachment : wire::Attachment {
  std::optional<std::string> ticket;

  BH_FIELDS(name, ref, size, kind, executable, ticket)
};

// The operator may attach any artifact of the session, so a ref alone must not be enough.
Result<void> CheckAttachments(const WebCaller& caller, PackedFields& fields) {
  BH_ASSIGN(const auto given, fields.Take<std::vector<TicketedAttachment>>("artifacts"));
  if (!given) return {};
  for (const TicketedAttachment& attachment : *given) {
    BH_TRY(caller.NeedTicket(attachment.ref, attachment.ticket));
  }
  fields.Add("artifacts", std::vector<wire::Attachment>(given->begin(), given->end()));
  return {};
}

template <class Op>
Result<void> Post(const OperationCall& call, PackedFields fields) {
  BH_TRY(CheckAttachments(call.caller, fields));
  BH_ASSIGN(Op op, fields.As<Op>());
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
    answer.Add("ticket", call.caller.Ticket(sent.message.ToString()));
    return Deliver(call, {std::move(answer)});
  });
  return {};
}

// Mail is acknowledged only once it has left, so a dropped connection repeats it and loses none.
Result<void> HandOver(const OperationCall& call, const std::vector<wire::Message>& messages,
                      bool hold) {
  WebCaller& caller = call.caller;
  std::vector<wire::Body> shown;
  wire::Ack ack;
  for (const wire::Message& message : messages) {
    PackedFields fields = PackedFields::Of(message);
    if (!hold && !message.request) {
      ack.messages.push_back(message.id);
    } else {
      std::ignore = caller.Call(wire::Hold{message.id});  // Its sender may have just cancelled it.
      if (!caller.scope() || caller.scope()->SendsTo(message.from)) {
        fields.Add("ticket", caller.Ticket(message.id.ToString()));
      }
    }
    shown.push_back(wire::Body::Packed(fields.Packed()));
  }
  OperationResult outcome;
  outcome.fields.Add("messages", shown);
  BH_TRY(Deliver(call, std::move(outcome)));
  if (!ack.messages.empty() && !caller.Call(ack)) {
    // One that was cancelled meanwhile fails them all.
    for (const wire::MessageId id : ack.messages) std::ignore = caller.Call(wire::Ack{{id}});
  }
  return {};
}

template <class Op>
Result<void> RelayAboutMessage(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(const wire::MessageId id, TakeMessage(call.caller, fields));
  fields.Add("message", id);
  return Relay<Op>(call, fields);
}

}  // namespace

Result<wire::MessageId> TakeMessage(const WebCaller& caller, PackedFields& fields) {
  BH_ASSIGN(const auto id, fields.Take<wire::MessageId>("message"));
  BH_ASSIGN(const auto ticket, fields.Take<std::string>("ticket"));
  if (!id) return Error{Code::kInvalid, "give a message's id in `message`"};
  BH_TRY(caller.NeedTicket(id->ToString(), ticket));
  return *id;
}

Result<void> SendMessage(const OperationCall& call, PackedFields fields) {
  return Post<wire::Send>(call, std::move(fields));
}

Result<void> AskMessage(const OperationCall& call, PackedFields fields) {
  return Post<wire::Ask>(call, std::move(fields));
}

Result<void> ReceiveMessages(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(const auto hold, fields.Take<bool>("hold"));
  BH_ASSIGN(auto recv, fields.As<wire::Recv>());
  if (hold.value_or(false)) BH_TRY(call.caller.NeedAdministrator());
  if (call.caller.scope() && !recv.from) {
    return Error{Code::kDenied, "name an agent that this token sees in `from`"};
  }
  BH_TRY(call.caller.NeedToSee(recv.from.value_or("")));
  recv.timeout_ms = recv.timeout_ms.value_or(Duration());
  RelayWith(call, recv, [call, hold](const Answered& answered) -> Result<void> {
    BH_ASSIGN(const auto received, answered.As<wire::Recv::Answer>());
    return HandOver(call, received.messages, hold.value_or(false));
  });
  return {};
}

Result<void> ReplyToMessage(const OperationCall& call, PackedFields fields) {
  BH_TRY(CheckAttachments(call.caller, fields));
  return RelayAboutMessage<wire::Respond>(call, std::move(fields));
}

Result<void> AcknowledgeMessage(const OperationCall& call, PackedFields fields) {
  BH_TRY(call.caller.NeedAdministrator());
  BH_ASSIGN(const wire::MessageId id, TakeMessage(call.caller, fields));
  fields.Add("messages", std::vector{id});
  return Relay<wire::Ack>(call, fields);
}

Result<void> AwaitReply(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(const wire::MessageId id, TakeMessage(call.caller, fields));
  BH_ASSIGN(const auto timeout, fields.Take<Duration>("timeout_ms"));
  BH_ASSIGN(const auto notices, fields.Take<bool>("notices"));
  BH_TRY(fields.As<wire::Empty>());
  RelayWith(call, wire::Wait{.messages = {id}, .timeout_ms = timeout, .notices = notices},
            [call](const Answered& answered) -> Result<void> {
              BH_ASSIGN(const auto ended, answered.As<wire::Wait::Answer>());
              // Under a key, since a reply's `id` and `ok` would meet those of a socket's frame.
              OperationResult outcome;
              outcome.fields.Add("reply", ended.replies.at(0));
              return Deliver(call, std::move(outcome));
            });
  return {};
}

Result<void> MessageStatus(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(const wire::MessageId id, TakeMessage(call.caller, fields));
  BH_TRY(fields.As<wire::Empty>());
  RelayWith(call, wire::Status{id}, [call](const Answered& answered) -> Result<void> {
    BH_ASSIGN(auto status, answered.As<wire::Status::Answer>());
    if (status.stall) status.stall = call.caller.ShownStall(*status.stall);
    return Deliver(call, {PackedFields::Of(status)});
  });
  return {};
}

Result<void> CancelMessage(const OperationCall& call, PackedFields fields) {
  return RelayAboutMessage<wire::Cancel>(call, std::move(fields));
}

}  // namespace bulkhead::web
