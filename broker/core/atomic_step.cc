#include "broker/core/atomic_step.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "topologies/names.h"

namespace bulkhead::core {
namespace {

using wire::Ended;

constexpr size_t kMostEffects = 1000;
constexpr size_t kLongestError = 4 * kKiB;

// What a holder says of its own work.
AttemptResult Report(std::string_view holder, std::optional<int32_t> exit_code,
                     std::optional<int32_t> signal, const std::optional<std::string>& error,
                     Ended otherwise) {
  AttemptResult finding{signal      ? Ended::kSignal
                        : exit_code ? Ended::kExit
                                    : otherwise,
                        exit_code, signal};
  if (error) {
    finding.error = error->size() <= kLongestError ? *error : Excerpt(*error, kLongestError);
  } else if (signal) {
    finding.error = Format("{}'s command was killed by signal {}", holder, *signal);
  } else if (exit_code.value_or(0) != 0) {
    finding.error = Format("{}'s command exited with code {}", holder, *exit_code);
  } else if (otherwise == Ended::kRejected) {
    finding.error = Format("{} gave it back", holder);
  }
  return finding;
}

Result<void> CheckTemplate(const PolicyNode& to, const std::string& name) {
  const std::vector<std::string> allowed = TemplatesOf(to);
  if (std::find(allowed.begin(), allowed.end(), name) != allowed.end()) return {};
  if (allowed.empty()) {
    return Fail(Code::kDenied,
                "only a message for a `fresh` agent can choose a template, and {} is none",
                to.name);
  }
  return Fail(Code::kDenied, "{} has no template {}; it has: {}{}", to.name, Excerpt(name),
              Join(allowed), DidYouMean(name, allowed));
}

Error NoRoom(std::string_view mailbox, const MailboxDepth& depth) {
  const bool is_pending = IsWaitingRoom(mailbox);
  return Fail(
      Code::kFull,
      "{} {} has {} messages and {} (limits.mailbox_messages, limits.mailbox_size); nothing "
      "was sent, so try again once {}",
      is_pending ? "the link to" : "the mailbox of", mailbox.substr(mailbox.find('>') + 1),
      depth.messages, FormatSize(depth.bytes),
      is_pending ? "a person has approved some" : "it has been read");
}

}  // namespace

Result<void> CheckReadersLeft(const Roster& roster, const PolicyNode& topic) {
  std::optional<MailboxClosure> closure;
  for (const PolicyNode* reader : topic.targets) {
    closure = roster.ClosureOf(reader->name);
    if (!closure) return {};
  }
  if (!closure) return {};
  return Fail(Code::kGone, "nobody is left to read {}: {}", topic.name, *closure->finding.error);
}

AtomicStep::AtomicStep(const Parts& parts, const Call& call, wire::Step& step, bool open)
    : parts_(parts), call_(call), step_(step), open_(open) {}

Result<MessageRecord> AtomicStep::Claim(MessageId id) {
  BH_ASSIGN(MessageRecord record, parts_.receiver_calls.FindHeld(call_, id));
  if (!claimed_.insert(id).second) {
    return Fail(Code::kInvalid, "a step settles {} twice; name it once", id.ToString());
  }
  return record;
}

// Settling again is harmless by itself. With other effects it is a late worker's step, whose
// effects have happened already.
bool AtomicStep::IsSettledByCaller(MessageId id, bool by_nack) const {
  if (!step_.send.empty() || !step_.board_set.empty() || !step_.reply.empty()) return false;
  if (const std::optional<MessageRecord> record = parts_.flow.table().Find(id)) {
    return by_nack && record->stage == MessageStage::kReturned && record->delivery &&
           record->delivery->life == call_.client.life;
  }
  const std::optional<Settled> settled = parts_.flow.FindSettled(id);
  return settled && settled->attempt > 0 && settled->life == call_.client.life &&
         (by_nack || !settled->unanswered);
}

Result<void> AtomicStep::PlanAck(MessageId id) {
  if (claimed_.contains(id)) return {};
  Result<MessageRecord> record = Claim(id);
  if (!record) return IsSettledByCaller(id, false) ? Result<void>() : record.error();
  if (record->kind == MessageKind::kRequest) {
    return Fail(Code::kInvalid, "{} is a request, and {} is waiting: `reply {}`, or `nack` it",
                id.ToString(), record->from, id.ToString());
  }
  settlements_.push_back({.record = std::move(*record)});
  return {};
}

Result<void> AtomicStep::PlanNack(const wire::Nack& nack) {
  Result<MessageRecord> record = Claim(nack.message);
  if (!record) return IsSettledByCaller(nack.message, true) ? Result<void>() : record.error();
  settlements_.push_back(
      {std::move(*record),
       Report(call_.caller, nack.exit_code, nack.signal, nack.error, Ended::kRejected),
       /*retry=*/true});
  return {};
}

Result<void> AtomicStep::PlanReply(wire::Respond& reply) {
  BH_ASSIGN(MessageRecord record, Claim(reply.message));
  if (record.kind != MessageKind::kRequest) {
    return Fail(Code::kDenied, "{} is not a request, so it takes no reply; `ack` it, and `send`",
                record.id.ToString());
  }
  BH_ASSIGN(auto artifacts, parts_.grants.Admit(call_.caller, reply.body, reply.artifacts,
                                                record.reply_allowance.value_or(Allowance{}),
                                                record.from, record.to));
  settlements_.push_back(
      {std::move(record),
       Report(call_.caller, reply.exit_code, reply.signal, reply.error, Ended::kAnswered), false,
       &reply, std::move(artifacts)});
  return {};
}

std::string AtomicStep::SendKey(const wire::StepSend& send) const {
  return RowOfKey(call_.caller, send.to, *send.key);
}

Result<void> AtomicStep::PlanKey(Dispatch& dispatch) {
  const wire::StepSend& send = *dispatch.send;
  BH_TRY(CheckKey(*send.key));
  const uint64_t digest = DigestOf(send);
  std::optional<KeyRecord> known = FindKey(parts_.context.ledger, SendKey(send));
  if (!known) {
    if (digests_.try_emplace(SendKey(send), digest).first->second != digest) {
      return Fail(Code::kConflict,
                  "a step gives the key \"{}\" to two different messages to {}; give each its own",
                  Excerpt(*send.key), send.to);
    }
    dispatch.key = {.digest = digest, .first = UserOf(call_, send.cause, parts_.flow)};
    if (dispatch.record.kind == MessageKind::kRequest) dispatch.record.key = send.key;
    return {};
  }
  const auto is_redoing = [&](const KeyUser& earlier) {
    return IsRedoing(call_, earlier, parts_.flow, parts_.roster);
  };
  // A model that does its work again words the same message differently.
  if (known->digest.value_or(digest) != digest && !is_redoing(known->first)) {
    conflict_ = known->message;
    return Fail(Code::kConflict,
                "the key \"{}\" already names {}, which has another body, attachments or template; "
                "nothing was sent, so give this message a key of its own",
                Excerpt(*send.key), known->message.ToString());
  }
  dispatch.repeat_of = known->message;
  if (dispatch.record.mail && known->digest &&
      is_redoing(known->successor.value_or(known->first))) {
    known->successor = UserOf(call_, send.cause, parts_.flow);
    dispatch.key = std::move(known);
  }
  return {};
}

Result<void> AtomicStep::PlanRequest(const Route& route, Dispatch& dispatch) const {
  const wire::StepSend& send = *dispatch.send;
  const bool carries_request =
      dispatch.forwarded && dispatch.forwarded->kind == MessageKind::kRequest;
  if (send.mail.value_or(false) && (carries_request || !send.request.value_or(false))) {
    return Error{Code::kInvalid, "`mail` is for the reply to a request that is detached"};
  }
  if (!carries_request && !send.request.value_or(false)) return {};
  if (route.to->kind == NodeKind::kTopic) {
    return Fail(Code::kInvalid, "{} is a topic, which cannot be asked; `send` to it", send.to);
  }
  if (!route.link->replies) {
    return Fail(Code::kDenied, "the link from {} to {} has `replies: false`; `send`, do not ask",
                call_.caller, send.to);
  }
  MessageRecord& record = dispatch.record;
  record.kind = MessageKind::kRequest;
  if (send.mail.value_or(false)) record.mail = true;
  // A forwarded request's reply crosses every link that the request did.
  Allowance allowance;
  if (carries_request) allowance = dispatch.forwarded->reply_allowance.value_or(allowance);
  allowance.artifacts &= route.link->artifacts;
  if (const auto max_size = route.link->max_size) {
    allowance.max_size = std::min(*max_size, allowance.max_size.value_or(*max_size));
  }
  if (!allowance.artifacts || allowance.max_size) record.reply_allowance = allowance;
  return {};
}

Result<void> AtomicStep::PlanInstance(const topologies::Agent& agent, const std::string& name) {
  if (parts_.roster.Find(name) != nullptr || created_.contains(name)) return {};
  if (!agent.replicas) {
    return Fail(Code::kDenied, "there is no {}, since {} has no replicas; send to {}",
                Excerpt(name), agent.name, agent.name);
  }
  const bool takes_names = agent.replicas->range && !agent.fresh;
  if (!takes_names || !topologies::IsName(name.substr(agent.name.size() + 1))) {
    return Fail(
        Code::kDenied, "there is no {0}; send to {1}, to one of {1}.0 to {1}.{2}{3}", Excerpt(name),
        agent.name, agent.replicas->max - 1,
        takes_names ? Format(", or to {}.NAME, which starts with a letter", agent.name) : "");
  }
  const size_t planned = std::count_if(created_.begin(), created_.end(), [&](const auto& other) {
    return AgentOf(other) == agent.name;
  });
  if (parts_.roster.CountNamed(agent.name) + planned >= agent.replicas->max) {
    return Fail(Code::kFull, "{} has all the {} instances that its range allows; `stop` one first",
                agent.name, agent.replicas->max);
  }
  created_.insert(name);
  return {};
}

Result<void> AtomicStep::PlanDestination(const Route& route, Dispatch& dispatch) {
  const std::string& address = dispatch.send->to;
  dispatch.is_topic = route.to->kind == NodeKind::kTopic;
  if (dispatch.is_topic) {
    dispatch.mailboxes = parts_.roster.Subscribers(*route.to);
    if (dispatch.mailboxes.empty()) BH_TRY(CheckReadersLeft(parts_.roster, *route.to));
  } else {
    if (address != route.to->name) BH_TRY(PlanInstance(*route.to->agent, address));
    const auto closure =
        created_.contains(address) ? std::nullopt : parts_.roster.ClosureOf(address);
    if (closure && (!closure->requests_only || dispatch.record.kind == MessageKind::kRequest)) {
      return Error{Code::kGone, *closure->finding.error};
    }
    dispatch.mailboxes = {address};
  }
  if (route.link->approve || parts_.context.replayed_instance) {
    // Until the message is approved, it reaches no reader and creates no instance.
    created_.erase(address);
    dispatch.is_topic = false;
    dispatch.mailboxes = {WaitingRoomOf(call_.caller, address)};
    dispatch.record.stage = MessageStage::kPending;
  }
  if (!open_) return Error{Code::kStopped, ""};
  return {};
}

Result<void> AtomicStep::PlanSend(wire::StepSend& send) {
  Context& context = parts_.context;
  if (send.to.empty()) return Error{Code::kInvalid, "name the receiver in `to`"};
  const Result<Route> route = context.policy.RouteMessage(call_.caller, send.to);
  if (!route) {
    context.Record(Denied{call_.caller, Excerpt(send.to), route.error().message});
    return route.error();
  }
  Dispatch dispatch{.send = &send};
  if (send.forwards) {
    if (send.key)
      return Error{Code::kInvalid, "a forwarded message is sent once, and takes no key"};
    BH_ASSIGN(dispatch.forwarded, Claim(*send.forwards));
  }
  BH_TRY(PlanRequest(*route, dispatch));
  if (send.template_) BH_TRY(CheckTemplate(*route->to, *send.template_));
  dispatch.record.base = send.template_;
  if (send.key) {
    BH_TRY(PlanKey(dispatch));
    if (dispatch.repeat_of) {
      dispatches_.push_back(std::move(dispatch));
      return {};
    }
  }
  BH_ASSIGN(dispatch.artifacts, parts_.grants.Admit(call_.caller, send.body, send.artifacts,
                                                    {route->link->artifacts, route->link->max_size},
                                                    call_.caller, send.to));
  BH_TRY(PlanDestination(*route, dispatch));
  dispatches_.push_back(std::move(dispatch));
  return {};
}

Result<void> AtomicStep::Plan() {
  if (step_.send.size() + step_.board_set.size() > kMostEffects) {
    return Fail(Code::kTooLarge, "a step has {} sends and board writes at most", kMostEffects);
  }
  for (wire::Respond& reply : step_.reply) BH_TRY(PlanReply(reply));
  for (const wire::Nack& nack : step_.nack) BH_TRY(PlanNack(nack));
  for (wire::StepSend& send : step_.send) BH_TRY(PlanSend(send));
  for (const MessageId id : step_.ack) BH_TRY(PlanAck(id));
  return {};
}

std::optional<TryResult> AtomicStep::PlanBoardWrites() {
  std::set<std::pair<std::string_view, std::string_view>> keys;
  for (const wire::BoardSet& write : step_.board_set) {
    if (!keys.emplace(write.board, write.key).second) {
      return Fail(Code::kInvalid, "a step writes {} twice; keep the last", Excerpt(write.key));
    }
    auto prepared = parts_.boards.Prepare(call_.caller, write);
    if (auto* failure = std::get_if<wire::Failure>(&prepared)) return std::move(*failure);
    writes_.push_back(std::move(std::get<BoardWritten>(prepared)));
  }
  return std::nullopt;
}

std::optional<TryResult> AtomicStep::AwaitBudget() {
  uint64_t messages = 0;
  const Chain* longest = nullptr;
  for (Dispatch& dispatch : dispatches_) {
    if (dispatch.repeat_of) continue;
    const wire::StepSend& send = *dispatch.send;
    const Chain& chain = dispatch.record.chain.emplace(
        parts_.budgets.ChainAfter(send.cause ? send.cause : send.forwards, call_.caller));
    if (longest == nullptr || chain.length > longest->length) longest = &chain;
    ++messages;
  }
  if (longest == nullptr || call_.caller == kOperator) return std::nullopt;
  const Result<void> allowed = parts_.budgets.Allow(call_.caller, messages, *longest);
  if (allowed) return std::nullopt;
  if (!call_.expired) return TryResult::Await({SignalOf(SignalKind::kBudget, "")});
  return Error{Code::kFull, "nothing was sent, since " + allowed.error().message};
}

std::optional<TryResult> AtomicStep::AwaitRoom() const {
  struct Growth {
    int64_t messages = 0;
    uint64_t bytes = 0;
  };
  std::map<std::string_view, Growth> growth;
  for (const Dispatch& dispatch : dispatches_) {
    for (const std::string& mailbox : dispatch.mailboxes) {
      ++growth[mailbox].messages;
      growth[mailbox].bytes += dispatch.send->body.size();
    }
  }
  // A step that takes out as many as it puts in would otherwise wait for itself.
  const auto shrink = [&](const MessageRecord& record) {
    if (const auto found = growth.find(record.mailbox); found != growth.end())
      --found->second.messages;
  };
  for (const Settlement& settlement : settlements_) {
    if (!settlement.retry) shrink(settlement.record);
  }
  for (const Dispatch& dispatch : dispatches_) {
    if (dispatch.forwarded) shrink(*dispatch.forwarded);
  }
  // A topic's readers may change while a send waits, so its sender's next one must wait behind the
  // send itself, and not only behind its mailboxes.
  std::vector<Signal> signals;
  const Waits& waits = parts_.context.waits;
  bool is_behind = false;
  for (const Dispatch& dispatch : dispatches_) {
    if (!dispatch.is_topic) continue;
    signals.push_back(SignalOf(SignalKind::kRoom, call_.caller + '>' + dispatch.send->to));
    is_behind |= waits.IsAwaitedBefore(signals.back(), call_.turn);
  }
  const Limits& limits = parts_.context.limits;
  for (const auto& [mailbox, more] : growth) {
    if (more.messages <= 0) continue;
    const MailboxDepth depth = IsWaitingRoom(mailbox)
                                   ? parts_.flow.table().DepthOfWaitingRoom(mailbox)
                                   : parts_.flow.mailboxes().DepthOf(mailbox);
    const bool fits =
        depth.messages == 0 || (depth.messages + more.messages <= limits.mailbox_messages &&
                                depth.bytes + more.bytes <= limits.mailbox_size);
    Signal room = SignalOf(SignalKind::kRoom, mailbox);
    if (fits && !waits.IsAwaitedBefore(room, call_.turn)) continue;
    signals.push_back(std::move(room));
    if (!call_.expired) return TryResult::Await(std::move(signals));
    return NoRoom(mailbox, depth);
  }
  if (!is_behind) return std::nullopt;
  if (!call_.expired) return TryResult::Await(std::move(signals));
  return Error{Code::kFull, "an earlier send to the topic still waits for room; nothing was sent"};
}

void AtomicStep::Commit(Settlement& settlement) {
  if (settlement.retry) {
    return parts_.flow.Retry(settlement.record, std::move(settlement.finding), /*back_off=*/true);
  }
  ReplyContent response;
  if (wire::Respond* reply = settlement.response) {
    response = {std::move(reply->body), std::move(settlement.artifacts), reply->streamed};
  }
  parts_.flow.Settle(settlement.record, std::move(settlement.finding), std::move(response));
}

// The mail that the earlier attempt asked for may have been read, or gone to another replica.
void AtomicStep::TakeOverReply(Dispatch& repeat) {
  MessageFlow& flow = parts_.flow;
  KeyRecord& key = *repeat.key;
  const std::string row = SendKey(*repeat.send);
  key.mail = FindKey(parts_.context.ledger, row)->mail;  // This step may have sent it.
  const std::optional<MessageRecord> mail = key.mail ? flow.table().Find(*key.mail) : std::nullopt;
  const bool is_coming = flow.table().Find(key.message) || (mail && mail->mailbox == call_.caller);
  std::optional<Settled> settled = is_coming ? std::nullopt : flow.FindSettled(key.message);
  if (settled && settled->request) {
    key.mail = flow.MailReply(std::move(*settled), call_.caller, std::nullopt);
  }
  SaveKey(parts_.context.ledger, row, key);
}

MessageId AtomicStep::Commit(Dispatch& dispatch) {
  if (dispatch.repeat_of) {
    if (dispatch.key) TakeOverReply(dispatch);
    return *dispatch.repeat_of;
  }
  wire::StepSend& send = *dispatch.send;
  storage::Ledger& ledger = parts_.context.ledger;
  if (send.key) {
    // An earlier send of this very step may have had the key.
    if (const auto first = FindKey(ledger, SendKey(send))) return first->message;
  }
  Sent content{.from = call_.caller,
               .to = send.to,
               .body = std::move(send.body),
               .artifacts = std::move(dispatch.artifacts),
               .cause = send.cause ? send.cause : send.forwards,
               .key = send.key};
  if (Instance* sender = parts_.roster.FindLiving(call_.client.life)) {
    ++sender->sent;
    if (dispatch.record.chain) parts_.budgets.Count(call_.caller, *dispatch.record.chain);
    if (!content.cause) content.cause = sender->last_received;
  }
  MessageFlow& flow = parts_.flow;
  dispatch.record.mailbox = send.to;
  if (dispatch.record.mail) dispatch.record.cause = content.cause;
  if (dispatch.forwarded && dispatch.forwarded->kind == MessageKind::kRequest) {
    return flow.Forward(*dispatch.forwarded, std::move(content), std::move(dispatch.record));
  }
  if (dispatch.forwarded) flow.Settle(*dispatch.forwarded, {});
  const MessageId id =
      dispatch.is_topic
          ? flow.Publish(std::move(content), dispatch.mailboxes, std::move(dispatch.record.chain))
          : flow.Send(std::move(content), std::move(dispatch.record));
  if (dispatch.key) {
    dispatch.key->message = id;
    SaveKey(ledger, SendKey(send), *dispatch.key);
  }
  return id;
}

std::optional<TryResult> AtomicStep::Run(CallOutcome& outcome) {
  if (const Result<void> planned = Plan(); !planned) {
    auto failure = wire::Failure::Of(planned.error());
    failure.request = conflict_;
    return failure;
  }
  if (auto refusal = PlanBoardWrites()) return refusal;
  if (parts_.budgets.is_active()) {
    if (auto waiting = AwaitBudget()) return waiting;
  }
  if (auto waiting = AwaitRoom()) return waiting;

  for (const std::string& name : created_) parts_.roster.Create(name, call_.caller);
  for (Settlement& settlement : settlements_) Commit(settlement);
  for (Dispatch& dispatch : dispatches_) outcome.messages.push_back(Commit(dispatch));
  for (BoardWritten& write : writes_) {
    outcome.versions.push_back(write.version);
    parts_.boards.Commit(std::move(write));
  }
  return std::nullopt;
}

}  // namespace bulkhead::core
