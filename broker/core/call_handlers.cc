#include "broker/core/call_handlers.h"

#include "base/format.h"
#include "base/text.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/dispatch.h"

namespace bulkhead::core {
namespace {

// Whether waiting for the signal is in vain when no agent runs.
bool NeedsAnAgent(const Call& call, const Signal& signal) {
  const SignalKind kind = KindOf(signal);
  return kind == SignalKind::kAnswer || kind == SignalKind::kEnd || kind == SignalKind::kPiece ||
         (kind == SignalKind::kMail && !call.deadline);
}

}  // namespace

CallHandlers::CallHandlers(const AtomicStep::Parts& parts, Clients& clients, Locks& locks,
                           const Stalls& stalls, std::string session)
    : parts_(parts),
      clients_(clients),
      locks_(locks),
      sender_calls_(parts.context, parts.flow, parts.grants, stalls),
      session_(std::move(session)) {}

TryResult CallHandlers::Try(Call& call, const std::optional<Error>& stopped) {
  const bool is_operator = call.client.life == kOperatorLife;
  if (!is_operator && parts_.context.policy.FindAgent(AgentOf(call.caller)) == nullptr) {
    return Fail(Code::kDenied, "{} was removed from the topology", call.caller);
  }
  open_ = !stopped || !is_operator;
  TryResult result = std::visit([&](auto& op) { return this->Do(call, op); }, call.command);
  if (open_) return result;
  const bool refused = result.failure && result.failure->code == CodeName(Code::kStopped);
  if (!refused && (result.awaited.empty() || !NeedsAnAgent(call, result.awaited[0]))) return result;
  auto failure = wire::Failure::Of(*stopped);
  if (call.outcome && std::holds_alternative<wire::Ask>(call.command)) {
    failure.request = call.outcome->messages[0];
  }
  return failure;
}

std::optional<TryResult> CallHandlers::TakeStep(Call& call, wire::Step& step) {
  if (call.outcome) return std::nullopt;
  CallOutcome outcome{std::string(wire::OpOf(call.command))};
  if (auto result = AtomicStep(parts_, call, step, open_).Run(outcome)) return result;
  call.outcome = std::move(outcome);
  call.size = 0;
  clients_.Remember(call);
  return std::nullopt;
}

template <class Op>
std::optional<TryResult> CallHandlers::SendOne(Call& call, Op& op, wire::StepSend send) {
  if (call.outcome) return std::nullopt;
  send.to = op.to;
  send.body = std::move(op.body);
  send.artifacts = op.artifacts;
  send.key = op.key;
  send.cause = op.cause;
  send.template_ = op.template_;
  wire::Step step;
  step.send.push_back(std::move(send));
  std::optional<TryResult> result = TakeStep(call, step);
  if (result) op.body = std::move(step.send[0].body);  // The call's next try needs the body.
  return result;
}

TryResult CallHandlers::Do(Call& call, wire::Send& send) {
  if (auto result = SendOne(call, send, {})) return std::move(*result);
  return TryResult::Of(call, wire::Send::Answer{call.outcome->messages[0]});
}

TryResult CallHandlers::Do(Call& call, wire::Ask& ask) {
  const bool detach = ask.detach.value_or(false);
  if (ask.mail.value_or(false) && !detach) return Error{Code::kInvalid, "`mail` needs `detach`"};
  if (auto result = SendOne(call, ask, {.request = true, .mail = ask.mail})) {
    return std::move(*result);
  }
  const MessageId request = call.outcome->messages[0];
  return detach ? TryResult::Of(call, wire::Ask::Answer{request})
                : sender_calls_.AwaitReply(call, request);
}

TryResult CallHandlers::Do(Call& call, wire::Respond& reply) {
  wire::Step step;
  step.reply.push_back(std::move(reply));
  return TakeStep(call, step).value_or(TryResult::Of(call, wire::Empty{}));
}

TryResult CallHandlers::Do(Call& call, wire::Ack& ack) {
  wire::Step step{.ack = std::move(ack.messages)};
  return TakeStep(call, step).value_or(TryResult::Of(call, wire::Empty{}));
}

TryResult CallHandlers::Do(Call& call, wire::Nack& nack) {
  wire::Step step{.nack = {std::move(nack)}};
  return TakeStep(call, step).value_or(TryResult::Of(call, wire::Empty{}));
}

TryResult CallHandlers::Do(Call& call, wire::BoardSet& write) {
  wire::Step step;
  step.board_set.push_back(std::move(write));
  if (auto result = TakeStep(call, step)) return std::move(*result);
  return TryResult::Of(call, wire::BoardSet::Answer{call.outcome->versions[0]});
}

TryResult CallHandlers::Do(Call& call, wire::Step& step) {
  if (auto result = TakeStep(call, step)) return std::move(*result);
  return TryResult::Of(call, wire::Step::Answer{call.outcome->messages, call.outcome->versions});
}

TryResult CallHandlers::Do(Call& call, wire::Stop& stop) {
  if (!call.outcome) {
    Instance* instance = parts_.roster.Find(stop.instance);
    if (instance == nullptr || !instance->creator ||
        (call.caller != kOperator && instance->creator != call.caller)) {
      return Fail(
          Code::kDenied,
          "{} has created no instance {}; only a named instance, such as coder.auth, can be "
          "stopped, by its creator or the operator",
          call.caller, Excerpt(stop.instance));
    }
    parts_.roster.Remove(*instance);
    call.outcome = {std::string(wire::Stop::kOp)};
    clients_.Remember(call);
  }
  const Instance* instance = parts_.roster.Find(stop.instance);
  if (instance != nullptr && instance->stopping == StopReason::kRemoved) {
    return TryResult::Await({SignalOf(SignalKind::kInstance, stop.instance)});
  }
  return TryResult::Of(call, wire::Empty{});
}

TryResult CallHandlers::Do(Call& call, wire::Whoami& /*whoami*/) const {
  const Context& context = parts_.context;
  const wire::Whoami::Answer answer{call.caller, session_, context.policy.SendsTo(call.caller),
                                    context.policy.HearsFrom(call.caller), context.limits.body};
  wire::MailCount count;
  for (const std::string& mailbox : parts_.roster.MailboxesOf(call.caller)) {
    count.mail += parts_.flow.mailboxes().DepthOf(mailbox).ready;
  }
  TryResult result;
  if (!call.quiet) result.frame = wire::Encode(wire::AnswerHeader{call.id}, answer, count);
  return result;
}

}  // namespace bulkhead::core
