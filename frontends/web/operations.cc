#include "frontends/web/operations.h"

#include "base/format.h"
#include "base/text.h"
#include "frontends/web/relaying.h"
#include "protocol/control/calls.h"
#include "protocol/control/guard_calls.h"
#include "protocol/control/web_calls.h"

namespace bulkhead::web {
namespace {

// What a token without the grant "trace" shows of its session.
struct SessionSummary {
  struct Agent {
    std::string name;
    control::AgentState state{};

    BH_FIELDS(name, state)
  };

  std::string name;
  control::SessionState state{};
  Instant created_at;
  std::vector<Agent> agents;

  BH_FIELDS(name, state, created_at, agents)
};

Result<void> DescribeSession(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(const auto ps, fields.As<control::Ps>());
  if (ps.usage.value_or(false)) BH_TRY(call.caller.Need(Grant::kTrace));
  RelayWith(call, ps, [call](const Answered& answered) -> Result<void> {
    BH_ASSIGN(PackedFields answer, call.caller.FieldsOf(answered));
    BH_ASSIGN(const auto sessions, answer.Take<std::vector<wire::Body>>("sessions"));
    const std::string& session = sessions.value().at(0).packed();
    if (call.caller.Need(Grant::kTrace)) {
      BH_ASSIGN(PackedFields whole, PackedFields::FromPacked(session));
      // A socket's frame has the call's `id`.
      const std::optional<std::string> id = call.repeats ? whole.TakePacked("id") : std::nullopt;
      if (id) whole.Add("session_id", wire::Body::Packed(*id));
      return Deliver(call, {std::move(whole)});
    }
    BH_ASSIGN(auto glimpse, wire::Decode<SessionSummary>(session));
    const TokenScope& scope = *call.caller.scope();
    std::erase_if(glimpse.agents, [&](const SessionSummary::Agent& agent) {
      return !scope.Sees(agent.name) && !scope.SendsTo(agent.name);
    });
    return Deliver(call, {PackedFields::Of(glimpse)});
  });
  return {};
}

template <class Op>
Result<void> ForAdministrator(const OperationCall& call, PackedFields fields) {
  BH_TRY(call.caller.NeedAdministrator());
  return Relay<Op>(call, fields);
}

template <Grant Needed, class Op>
Result<void> WithGrant(const OperationCall& call, PackedFields fields) {
  BH_TRY(call.caller.Need(Needed));
  return Relay<Op>(call, fields);
}

constexpr auto kOperations = std::to_array<std::pair<std::string_view, Operation>>({
    {"ps", DescribeSession},
    {"rm", ForAdministrator<control::Remove>},
    {"down", ForAdministrator<control::Down>},
    {"restart", ForAdministrator<control::Restart>},
    {"pause", ForAdministrator<control::Pause>},
    {"resume", ForAdministrator<control::Resume>},
    {"budget", ForAdministrator<control::Budget>},
    {"graph", WithGrant<Grant::kTrace, control::Graph>},
    {"board_list", WithGrant<Grant::kTrace, wire::BoardList>},
    {"dead_list", WithGrant<Grant::kTrace, control::DeadList>},
    {"dead_retry", ForAdministrator<control::DeadRetry>},
    {"dead_drop", ForAdministrator<control::DeadDrop>},
    {"approvals", WithGrant<Grant::kApprovals, control::Approvals>},
    {"approve", WithGrant<Grant::kApprovals, control::Approve>},
    {"reject", WithGrant<Grant::kApprovals, control::Reject>},
    {"events", FollowEvents},
    {"logs", FollowLogs},
    {"stream", FollowStream},
    {"send", SendMessage},
    {"ask", AskMessage},
    {"recv", ReceiveMessages},
    {"reply", ReplyToMessage},
    {"ack", AcknowledgeMessage},
    {"wait", AwaitReply},
    {"status", MessageStatus},
    {"cancel", CancelMessage},
});

}  // namespace

Result<Operation> FindOperation(std::string_view name) {
  std::vector<std::string> names;
  for (const auto& [known, operation] : kOperations) {
    if (known == name) return operation;
    names.emplace_back(known);
  }
  return Fail(Code::kUnsupported, "unknown op \"{}\"{}", Excerpt(name), DidYouMean(name, names));
}

Result<void> Deliver(const OperationCall& call, OperationResult outcome) {
  if (call.caller.scope()) {
    (outcome.error ? *outcome.error : outcome.fields).AddTickets([&](std::string_view ref) {
      return call.caller.Ticket(ref);
    });
  }
  return call.answer(outcome);
}

Result<void> DeliverFailure(const OperationCall& call, const wire::Failure& failure) {
  wire::Failure told = failure;
  if (told.stall) {
    // The stall's words end the message, and may name agents that the token does not see.
    told.stall = call.caller.ShownStall(*failure.stall);
    told.message.replace(told.message.size() - failure.stall->message.size(), std::string::npos,
                         told.stall->message);
  }
  const Error shown = call.caller.Shown(told.ToError());
  told.message = shown.message;
  OperationResult outcome{.error = PackedFields::Of(told), .code = shown.code};
  if (told.request) outcome.error->Add("ticket", call.caller.Ticket(told.request->ToString()));
  return Deliver(call, std::move(outcome));
}

WebCaller::OnStall DeliverStalls(const OperationCall& call) {
  return [call](const wire::Stall& stall) {
    OperationResult outcome{.more = true};
    outcome.fields.Add("stall", call.caller.ShownStall(stall));
    std::ignore = Deliver(call, std::move(outcome));  // The socket's next read fails too.
  };
}

WebCaller::Then DeliverAsItIs(const OperationCall& call) {
  return [call](const Answered& answered) -> Result<void> {
    BH_ASSIGN(PackedFields fields, call.caller.FieldsOf(answered));
    return Deliver(call, {std::move(fields)});
  };
}

}  // namespace bulkhead::web
