#include "broker/core/approvals.h"

#include "base/format.h"
#include "broker/core/topics.h"
#include "topologies/names.h"

namespace bulkhead::core {
namespace {

constexpr size_t kMostPendingInPage = 1000;
constexpr size_t kLongestReason = 4 * kKiB;

}  // namespace

std::vector<PendingMessage> ApprovalQueue::Page(std::optional<MessageId> after) const {
  std::vector<PendingMessage> page;
  size_t bytes = 0;
  const auto add = [&](std::string_view key, std::string_view /*row*/) {
    const auto content = context_.ledger.Get(Key(Table::kContent, storage::LastNumber(key)));
    if (!content) storage::ThrowDamaged("the body of a pending message is missing");
    // Its `sent` event has all the keys.
    page.push_back(DecodeRow<PendingMessage>(*content));
    return (bytes += content->size()) < kAnswerBytes && page.size() < kMostPendingInPage;
  };
  context_.ledger.Scan(Key(Table::kPending), Key(Table::kPending, after ? after->value + 1 : 0),
                       add);
  return page;
}

Result<MessageRecord> ApprovalQueue::Find(MessageId id) const {
  std::optional<MessageRecord> record = flow_.table().Find(id);
  if (record && record->stage == MessageStage::kPending) return std::move(*record);
  return Fail(Code::kNotFound,
              "{} does not wait for approval, or no longer; `bulkhead approve SESSION` lists those "
              "that do",
              id.ToString());
}

Result<void> ApprovalQueue::CheckRoom(const MessageRecord& record,
                                      const std::string& mailbox) const {
  const MailboxDepth depth = flow_.mailboxes().DepthOf(mailbox);
  if (depth.messages == 0 || (depth.messages < context_.limits.mailbox_messages &&
                              depth.bytes + record.size <= context_.limits.mailbox_size)) {
    return {};
  }
  return Fail(Code::kFull,
              "the mailbox of {} is full (limits.mailbox_messages, limits.mailbox_size); {} still "
              "waits, so approve it once that has been read",
              mailbox, record.id.ToString());
}

// The first message to a named instance creates it.
Result<void> ApprovalQueue::CreateReceiver(const MessageRecord& record,
                                           const topologies::Agent& agent) {
  if (record.to == agent.name || roster_.Find(record.to) != nullptr || !IsElastic(agent) ||
      agent.fresh || !topologies::IsName(record.to.substr(agent.name.size() + 1))) {
    return {};
  }
  if (roster_.CountNamed(agent.name) >= agent.replicas->max) {
    return Fail(Code::kFull,
                "{} has all the {} instances that its range allows; {} still waits, so `stop` one "
                "and approve it then",
                agent.name, agent.replicas->max, record.id.ToString());
  }
  roster_.Create(record.to, record.from);
  return {};
}

Result<void> ApprovalQueue::Approve(MessageId id) {
  BH_ASSIGN(const MessageRecord record, Find(id));
  const PolicyNode* to = context_.policy.Find(AgentOf(record.to));
  const bool is_topic = to != nullptr && to->kind == NodeKind::kTopic && to->name == record.to &&
                        record.kind == MessageKind::kPlain;
  if (const Result<void> read = is_topic ? CheckReadersLeft(roster_, *to) : Result<void>(); !read) {
    return Fail(Code::kGone, "{}; {} still waits, so reject it, or approve it once a reader runs",
                read.error().message, id.ToString());
  }
  const std::vector<std::string> mailboxes =
      is_topic ? roster_.Subscribers(*to) : std::vector{record.mailbox};
  for (const std::string& mailbox : mailboxes) BH_TRY(CheckRoom(record, mailbox));
  if (to != nullptr && to->agent != nullptr) BH_TRY(CreateReceiver(record, *to->agent));
  context_.Record(ApprovalChanged{id, record.from, record.to, "approved"});
  is_topic ? flow_.LetThrough(record, mailboxes) : flow_.LetThrough(record);
  return {};
}

// The notice of a rejection is worth neither a dead letter nor a sandbox of its own.
bool ApprovalQueue::IsListening(const std::string& sender) const {
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(sender));
  const Instance* instance = roster_.Find(sender);
  if (agent == nullptr || instance == nullptr || agent->fresh || roster_.ClosureOf(sender)) {
    return false;
  }
  return !IsElastic(*agent) || instance->creator || instance->phase == Phase::kLiving;
}

Result<void> ApprovalQueue::Reject(MessageId id, const std::string& reason) {
  if (reason.size() > kLongestReason) {
    return Fail(Code::kTooLarge, "a reason holds {} at most", FormatSize(kLongestReason));
  }
  BH_ASSIGN(const MessageRecord record, Find(id));
  const std::string error = Format("the operator rejected the message to {}{}{}", record.to,
                                   reason.empty() ? "" : ": ", reason);
  context_.Record(ApprovalChanged{id, record.from, record.to, "rejected", reason});
  flow_.Abort(record, {.ended = wire::Ended::kRejected, .error = error});
  if (record.kind == MessageKind::kRequest || !IsListening(record.from)) return {};
  flow_.Send({.from = std::string(kOperator),
              .to = record.from,
              .body = wire::Body::Of(error),
              .cause = id,
              .reply_to = id,
              .error = error,
              .rejected = true},
             {.kind = MessageKind::kReply, .mailbox = record.from, .chain = record.chain});
  return {};
}

}  // namespace bulkhead::core
