#include "broker/core/sender_calls.h"

#include "base/format.h"

namespace bulkhead::core {
namespace {

using wire::Ended;

constexpr size_t kMostPieces = 1000;

Code CodeOf(const wire::Reply& reply) {
  const Ended ended = reply.ended;
  if (ended == Ended::kGone) return Code::kGone;
  if (ended == Ended::kDeadlock) return Code::kDeadlock;
  if (ended == Ended::kRejected && reply.attempt == 0) return Code::kRejected;
  return ended == Ended::kCancelled ? Code::kCancelled : Code::kDead;
}

}  // namespace

Result<SenderCalls::Whereabouts> SenderCalls::Locate(const Call& call, MessageId id) const {
  if (!flow_.WasSent(id)) return Fail(Code::kNotFound, "there is no message {}", id.ToString());
  Whereabouts found{flow_.HasJustEnded(id) ? std::nullopt : flow_.table().Find(id)};
  if (!found.record) found.settled = flow_.FindSettled(id);
  const std::string& sender = found.record    ? found.record->from
                              : found.settled ? found.settled->to
                                              : call.caller;
  if (call.caller != kOperator && AgentOf(sender) != AgentOf(call.caller)) {
    return Fail(Code::kDenied, "{} did not send {}; use an id that your own send or ask gave",
                call.caller, id.ToString());
  }
  return found;
}

Result<SenderCalls::Whereabouts> SenderCalls::LocateRequest(const Call& call, MessageId id) const {
  BH_ASSIGN(Whereabouts found, Locate(call, id));
  if (!found.record && !found.settled) {
    return Fail(Code::kNotFound, "there is no message {}, or it is no longer kept (limits.journal)",
                id.ToString());
  }
  if (found.record ? found.record->kind != MessageKind::kRequest : !found.settled->request) {
    return Fail(Code::kInvalid,
                "{} was sent, not asked, so it has no reply; `status` says where it is",
                id.ToString());
  }
  return found;
}

wire::Reply SenderCalls::Collect(const Call& call, Settled settled) {
  grants_.Give(call.caller, settled.artifacts);
  if (AgentOf(settled.to) == AgentOf(call.caller)) flow_.Collect(settled.id);
  return std::move(static_cast<wire::Reply&>(settled));
}

TryResult SenderCalls::AwaitReply(const Call& call, MessageId request) {
  BH_ASSIGN(Whereabouts found, LocateRequest(call, request));
  if (!found.settled) {
    if (!call.expired) return TryResult::Await({SignalOf(SignalKind::kAnswer, request)});
    auto failure = wire::Failure::Of(Fail(
        Code::kTimeout, "{} has not answered yet; the request stands, so `wait {}` or `cancel {}`",
        found.record->to, request.ToString(), request.ToString()));
    failure.request = request;
    return failure;
  }
  const bool answered = !found.settled->unanswered;
  wire::Reply reply = Collect(call, std::move(*found.settled));
  if (answered) return TryResult::Of(call, wire::Ask::Answer{request, std::move(reply)});
  auto failure = wire::Failure::Of({CodeOf(reply), reply.error.value_or("")});
  failure.request = request;
  failure.reply = std::move(reply);
  return failure;
}

TryResult SenderCalls::GatherReplies(const Call& call, const wire::Wait& wait) {
  wire::Wait::Answer answer;
  std::vector<Settled> ended;
  size_t bytes = 0;
  for (const MessageId id : wait.messages) {
    Whereabouts found;
    if (bytes < kAnswerBytes) {
      BH_ASSIGN(found, LocateRequest(call, id));
    }
    if (!found.settled) {
      answer.pending.push_back(id);
      continue;
    }
    bytes +=
        found.settled->body.size() + found.settled->artifacts.size() * sizeof(wire::Attachment);
    ended.push_back(std::move(*found.settled));
  }
  for (Settled& settled : ended) answer.replies.push_back(Collect(call, std::move(settled)));
  return TryResult::Of(call, answer);
}

TryResult SenderCalls::Wait(Call& call, const wire::Wait& wait) {
  if (wait.messages.empty()) return Error{Code::kInvalid, "name a request in `messages`"};
  const bool any = wait.any.value_or(false);
  // To wait for all the replies, it is enough to wait for one at a time. But a wrong id must fail
  // at once.
  const bool look_at_all = any || !call.progress || call.expired;
  std::vector<MessageId> pending;
  for (size_t i = look_at_all ? 0 : *call.progress; i < wait.messages.size(); ++i) {
    BH_ASSIGN(const Whereabouts found, LocateRequest(call, wait.messages[i]));
    if (found.settled) continue;
    if (pending.empty()) call.progress = i;
    pending.push_back(wait.messages[i]);
    if (!look_at_all) break;
  }
  if (any ? pending.size() < wait.messages.size() : pending.empty())
    return GatherReplies(call, wait);
  if (call.expired) {
    auto failure = wire::Failure::Of(
        Fail(Code::kTimeout, "{}{} has no reply yet; nothing was cancelled, so wait again",
             pending[0].ToString(),
             pending.size() > 1 ? Format(" (and {} more)", pending.size() - 1) : ""));
    failure.pending = std::move(pending);
    return failure;
  }
  if (!any) pending.resize(1);
  std::vector<Signal> signals;
  signals.reserve(pending.size());
  for (const MessageId id : pending) signals.push_back(SignalOf(SignalKind::kEnd, id));
  return TryResult::Await(std::move(signals));
}

TryResult SenderCalls::Follow(const Call& call, const wire::Follow& follow) {
  BH_ASSIGN(const Whereabouts found, LocateRequest(call, follow.message));
  const uint64_t count = (found.record ? found.record->pieces : found.settled->pieces).value_or(0);
  wire::Follow::Answer answer{.next = follow.after};
  for (size_t bytes = 0;
       answer.next < count && bytes < kAnswerBytes && answer.pieces.size() < kMostPieces;) {
    auto piece = context_.ledger.GetExpiring(Key(Table::kPiece, follow.message, answer.next++));
    if (!piece) {
      return Fail(Code::kNotFound,
                  "the output of {} is no longer kept (limits.journal); `wait` has its reply",
                  follow.message.ToString());
    }
    bytes += piece->size();
    answer.pieces.push_back({std::move(*piece)});
  }
  answer.ended = found.settled && answer.next >= count;
  if (answer.ended || !answer.pieces.empty()) return TryResult::Of(call, answer);
  if (!call.expired) return TryResult::Await({SignalOf(SignalKind::kPiece, follow.message)});
  auto failure = wire::Failure::Of(
      Fail(Code::kTimeout, "{} has no more output yet; the request stands, so `wait {}`",
           follow.message.ToString(), follow.message.ToString()));
  failure.request = follow.message;
  return failure;
}

TryResult SenderCalls::Status(const Call& call, const wire::Status& status) {
  BH_ASSIGN(Whereabouts found, Locate(call, status.message));
  wire::Status::Answer answer{.message = status.message, .state = wire::MessageState::kDone};
  if (found.record) {
    answer.to = found.record->to;
    const MessageRecord record =
        found.record->next ? flow_.table().Get(*found.record->next) : *found.record;
    answer.state = record.stage == MessageStage::kHeld ? wire::MessageState::kHeld
                                                       : wire::MessageState::kQueued;
    if (record.stage == MessageStage::kPending) answer.state = wire::MessageState::kPending;
    answer.attempt = record.attempt;
    if (record.delivery) answer.holder = record.delivery->to;
    if (record.finding) answer.reason = record.finding->error;
    answer.stall = stalls_.Of(status.message);
  } else if (found.settled) {
    answer.to = found.settled->address;
    answer.attempt = found.settled->attempt;
    if (answer.attempt > 0) answer.holder = found.settled->from;
    answer.ended = found.settled->ended;
    answer.reason = found.settled->error;
  }
  // A reader's own words go back only where its reply could.
  if (call.caller != kOperator && answer.attempt > 0) {
    const Result<Route> route = context_.policy.RouteMessage(call.caller, answer.to);
    if (!route || !route->link->replies || route->to->kind == NodeKind::kTopic) {
      answer.reason.reset();
      answer.holder.reset();
    }
  }
  if (!found.record &&
      ((found.settled && found.settled->dead) || flow_.FindDeadLetter(status.message))) {
    answer.state = wire::MessageState::kDead;
  }
  return TryResult::Of(call, answer);
}

TryResult SenderCalls::Cancel(const Call& call, const wire::Cancel& cancel) {
  BH_ASSIGN(const Whereabouts found, Locate(call, cancel.message));
  if (found.record) flow_.Cancel(*found.record);
  return TryResult::Of(call, wire::Empty{});
}

}  // namespace bulkhead::core
