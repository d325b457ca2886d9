// The handlers of the operator's calls: dead letters, approvals, budgets, pauses and a replay's
// cues. A call that protocol/control lists as a CoreCall needs only an AnswerCall here.

#include <algorithm>

#include "base/format.h"
#include "broker/core/commands.h"
#include "broker/core/session_parts.h"
#include "topologies/names.h"

namespace bulkhead::core {
namespace {

constexpr size_t kMostPendingInPage = 1000;
constexpr size_t kLongestReason = 4 * kKiB;

Result<MessageRecord> FindDeadLetter(const SessionParts& parts, MessageId id) {
  if (std::optional<MessageRecord> letter = parts.flow.FindDeadLetter(id))
    return std::move(*letter);
  return Fail(Code::kNotFound, "{} is not a dead letter; `bulkhead dead list` shows them",
              id.ToString());
}

Result<control::DeadList::Answer> AnswerCall(SessionParts& parts, const control::DeadList& list) {
  control::DeadList::Answer page;
  size_t bytes = 0;
  const auto add = [&](std::string_view /*key*/, std::string_view row) {
    const auto record = DecodeRow<MessageRecord>(row);
    wire::Message message = parts.flow.Read(record);
    bytes += record.size + row.size();
    page.letters.push_back({record.id, record.from, record.to, std::move(message.body),
                            std::move(message.artifacts), record.attempt, record.finding->ended,
                            record.finding->error.value_or("")});
    return bytes < kAnswerBytes && page.letters.size() < kMostInPage;
  };
  parts.context.ledger.Scan(Key(Table::kDeadLetter),
                            Key(Table::kDeadLetter, list.after ? list.after->value + 1 : 0), add);
  return page;
}

Result<wire::Empty> AnswerCall(SessionParts& parts, const control::DeadRetry& retry) {
  BH_ASSIGN(const MessageRecord letter, FindDeadLetter(parts, retry.message));
  const auto closure = parts.roster.ClosureFor(letter.mailbox, letter.kind, letter.base);
  if (closure && closure->undeclared) {
    return Fail(Code::kGone, "{}; put it back with `bulkhead up FILE --name {}`, or drop {}",
                *closure->finding.error, parts.name, letter.id.ToString());
  }
  if (closure) {
    return Fail(Code::kGone, "{}; `bulkhead restart {} AGENT` starts an agent anew",
                *closure->finding.error, parts.name);
  }
  parts.flow.Revive(letter);
  return wire::Empty{};
}

Result<wire::Empty> AnswerCall(SessionParts& parts, const control::DeadDrop& drop) {
  BH_ASSIGN(const MessageRecord letter, FindDeadLetter(parts, drop.message));
  parts.flow.Drop(letter);
  return wire::Empty{};
}

Result<control::Approvals::Answer> AnswerCall(SessionParts& parts, const control::Approvals& list) {
  std::vector<PendingMessage> page;
  size_t bytes = 0;
  const auto add = [&](std::string_view key, std::string_view /*row*/) {
    const auto content = parts.context.ledger.Get(Key(Table::kContent, storage::LastNumber(key)));
    if (!content) storage::ThrowDamaged("the body of a pending message is missing");
    // Its `sent` event has all the keys.
    page.push_back(DecodeRow<PendingMessage>(*content));
    return (bytes += content->size()) < kAnswerBytes && page.size() < kMostPendingInPage;
  };
  parts.context.ledger.Scan(Key(Table::kPending),
                            Key(Table::kPending, list.after ? list.after->value + 1 : 0), add);
  return control::Approvals::Answer{std::move(page)};
}

Result<MessageRecord> FindPending(const SessionParts& parts, MessageId id) {
  std::optional<MessageRecord> record = parts.flow.table().Find(id);
  if (record && record->stage == MessageStage::kPending) return std::move(*record);
  return Fail(Code::kNotFound,
              "{} does not wait for approval, or no longer; `bulkhead approve SESSION` lists those "
              "that do",
              id.ToString());
}

Result<void> CheckRoomForApproved(const SessionParts& parts, const MessageRecord& record,
                                  const std::string& mailbox) {
  const MailboxDepth depth = parts.flow.mailboxes().DepthOf(mailbox);
  if (depth.messages == 0 || (depth.messages < parts.context.limits.mailbox_messages &&
                              depth.bytes + record.size <= parts.context.limits.mailbox_size)) {
    return {};
  }
  return Fail(Code::kFull,
              "the mailbox of {} is full (limits.mailbox_messages, limits.mailbox_size); {} still "
              "waits, so approve it once that has been read",
              mailbox, record.id.ToString());
}

// The first message to a named instance creates it.
Result<void> CreateReceiver(SessionParts& parts, const MessageRecord& record,
                            const topologies::Agent& agent) {
  if (record.to == agent.name || parts.roster.Find(record.to) != nullptr || !IsElastic(agent) ||
      agent.fresh || !topologies::IsName(record.to.substr(agent.name.size() + 1))) {
    return {};
  }
  if (parts.roster.CountNamed(agent.name) >= agent.replicas->max) {
    return Fail(Code::kFull,
                "{} has all the {} instances that its range allows; {} still waits, so `stop` one "
                "and approve it then",
                agent.name, agent.replicas->max, record.id.ToString());
  }
  parts.roster.Create(record.to, record.from);
  return {};
}

Result<wire::Empty> AnswerCall(SessionParts& parts, const control::Approve& approve) {
  const MessageId id = approve.message;
  BH_ASSIGN(const MessageRecord record, FindPending(parts, id));
  const PolicyNode* to = parts.context.policy.Find(AgentOf(record.to));
  const bool is_topic = to != nullptr && to->kind == NodeKind::kTopic && to->name == record.to &&
                        record.kind == MessageKind::kPlain;
  if (const Result<void> read = is_topic ? CheckReadersLeft(parts.roster, *to) : Result<void>();
      !read) {
    return Fail(Code::kGone, "{}; {} still waits, so reject it, or approve it once a reader runs",
                read.error().message, id.ToString());
  }
  const std::vector<std::string> mailboxes =
      is_topic ? parts.roster.Subscribers(*to) : std::vector{record.mailbox};
  for (const std::string& mailbox : mailboxes) BH_TRY(CheckRoomForApproved(parts, record, mailbox));
  if (to != nullptr && to->agent != nullptr) BH_TRY(CreateReceiver(parts, record, *to->agent));
  parts.context.Record(ApprovalChanged{id, record.from, record.to, "approved"});
  is_topic ? parts.flow.LetThrough(record, mailboxes) : parts.flow.LetThrough(record);
  return wire::Empty{};
}

// The notice of a rejection is worth neither a dead letter nor a sandbox of its own.
bool IsListening(const SessionParts& parts, const std::string& sender) {
  const topologies::Agent* agent = parts.context.policy.FindAgent(AgentOf(sender));
  const Instance* instance = parts.roster.Find(sender);
  if (agent == nullptr || instance == nullptr || agent->fresh || parts.roster.ClosureOf(sender)) {
    return false;
  }
  return !IsElastic(*agent) || instance->creator || instance->phase == Phase::kLiving;
}

Result<wire::Empty> AnswerCall(SessionParts& parts, const control::Reject& reject) {
  const auto& [id, reason] = reject;
  if (reason.size() > kLongestReason) {
    return Fail(Code::kTooLarge, "a reason holds {} at most", FormatSize(kLongestReason));
  }
  BH_ASSIGN(const MessageRecord record, FindPending(parts, id));
  const std::string error = Format("the operator rejected the message to {}{}{}", record.to,
                                   reason.empty() ? "" : ": ", reason);
  parts.context.Record(ApprovalChanged{id, record.from, record.to, "rejected", reason});
  parts.flow.Abort(record, {.ended = wire::Ended::kRejected, .error = error});
  if (record.kind == MessageKind::kRequest || !IsListening(parts, record.from))
    return wire::Empty{};
  parts.flow.Send({.from = std::string(kOperator),
                   .to = record.from,
                   .body = wire::Body::Of(error),
                   .cause = id,
                   .reply_to = id,
                   .error = error,
                   .rejected = true},
                  {.kind = MessageKind::kReply, .mailbox = record.from, .chain = record.chain});
  return wire::Empty{};
}

Result<control::SetBudget::Answer> AnswerCall(SessionParts& parts,
                                              const control::SetBudget& budget) {
  if (budget.agent && parts.context.policy.FindAgent(*budget.agent) == nullptr) {
    BH_TRY(parts.view().PlaceOfInstance(*budget.agent));
    return Fail(Code::kInvalid, "all the instances of {0} share one budget; name {0}",
                AgentOf(*budget.agent));
  }
  const BudgetLimits& limits = budget;
  for (const auto& limit : {limits.messages, limits.chain, limits.cpu_ms, limits.tokens}) {
    if (limit == 0U || limit > uint64_t{INT64_MAX}) {
      return Error{Code::kInvalid, "a limit must be 1 or more, and less than 2^63"};
    }
  }
  if (limits != BudgetLimits{}) {
    parts.budgets.Set(budget.agent.value_or(""), limits);
    parts.WakeWaiting();  // The answer counts the sends that the new limits let through.
  }
  return control::SetBudget::Answer{parts.budgets.Describe()};
}

// `agent` is an instance, or stands for all those of an agent. Without it, all are meant.
Result<void> SetPaused(SessionParts& parts, const std::optional<std::string>& agent, bool paused) {
  if (agent) BH_TRY(parts.view().PlaceOfInstance(*agent));
  if (parts.run.course != RunPhase::kRunning) return parts.NotRunning();
  // Resuming all leaves out an agent whose own budget is spent.
  if (!paused) BH_TRY(parts.budgets.CheckUnspent(agent.value_or("")));
  for (auto& [name, crew] : parts.roster.crews()) {
    if (parts.context.policy.FindAgent(name) == nullptr) continue;
    const bool is_spent = !parts.budgets.CheckUnspent(name);
    for (auto& [instance_name, instance] : crew) {
      if (IsNamedBy(agent, instance_name))
        parts.roster.SetPaused(instance, paused || is_spent, /*by_budget=*/!paused);
    }
  }
  parts.context.Record(SessionChanged{paused ? "paused" : "resumed", agent});
  return {};
}

void EmptyMailbox(MessageFlow& flow, const std::string& mailbox) {
  while (true) {
    std::optional<MessageId> head;
    flow.mailboxes().VisitHeads(mailbox,
                                [&](const LaneName&, MessageId id, uint64_t) { head = id; });
    if (!head) return;
    flow.Cancel(flow.table().Get(*head));
  }
}

// Puts a recorded message in a mailbox, so that its next delivery has the recorded attempt.
MessageId ReplayMail(MessageFlow& flow, wire::Message mail, const std::string& mailbox) {
  const MessageKind kind = mail.request    ? MessageKind::kRequest
                           : mail.reply_to ? MessageKind::kReply
                                           : MessageKind::kPlain;
  return flow.Send({.from = std::move(mail.from),
                    .to = std::move(mail.to),
                    .body = std::move(mail.body),
                    .artifacts = std::move(mail.artifacts),
                    .cause = mail.cause,
                    .reply_to = mail.reply_to,
                    .error = std::move(mail.error),
                    .rejected = mail.rejected},
                   {.kind = kind, .mailbox = mailbox, .attempt = std::max(mail.attempt, 1U) - 1});
}

}  // namespace

Result<std::any> AnswerCoreCall(SessionParts& parts, const control::CoreCall& call) {
  const auto answer_any = [&](const auto& op) -> Result<std::any> {
    BH_ASSIGN(auto answer, AnswerCall(parts, op));
    return std::any(std::move(answer));
  };
  return std::visit(answer_any, call);
}

Result<void> Handle(SessionParts& parts, const control::Pause& pause) {
  return SetPaused(parts, pause.agent, true);
}

Result<void> Handle(SessionParts& parts, const control::Resume& resume) {
  return SetPaused(parts, resume.agent, false);
}

Result<snapshots::Cue::Answer> Handle(SessionParts& parts, const snapshots::Cue& cue) {
  const std::optional<std::string>& name = parts.context.replayed_instance;
  if (!name) return Fail(Code::kDenied, "{} is no rehearsal, so it takes no cue", parts.name);
  if (parts.run.course != RunPhase::kRunning) {
    return Fail(Code::kStopped, "{} is not running", parts.name);
  }
  if (parts.context.policy.FindAgent(AgentOf(*name)) == nullptr) {
    return Fail(Code::kNotFound, "the topology has no agent {}", AgentOf(*name));
  }
  if (parts.roster.Find(*name) == nullptr) parts.roster.Create(*name, std::string(kOperator));
  Instance& instance = *parts.roster.Find(*name);
  const bool is_living = instance.phase == Phase::kLiving;
  if (cue.start && !is_living) {
    EmptyMailbox(parts.flow, *name);
    parts.roster.EndBackoff(instance);
    parts.roster.Start(instance, cue.start->template_);
  }
  if (cue.stop && is_living) parts.roster.Stop(instance, StopReason::kDown);
  if (const auto record = cue.cancel ? parts.flow.table().Find(*cue.cancel) : std::nullopt) {
    parts.flow.Cancel(*record);
  }
  if (cue.write) parts.boards.Commit(*cue.write);
  if (cue.answer) parts.flow.AnswerAs(*cue.answer);
  snapshots::Cue::Answer answer;
  if (cue.mail) answer.message = ReplayMail(parts.flow, *cue.mail, *name);
  return answer;
}

}  // namespace bulkhead::core
