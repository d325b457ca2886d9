#include "broker/core/mailbox_index.h"

namespace bulkhead::core {
namespace {

constexpr size_t kReadAhead = 64;

std::string LaneKey(const MessageRecord& record) {
  return Key(Table::kLane, record.mailbox, record.from, record.to, NameOf(record.kind),
             record.base.value_or(""));
}

std::string BacklogPrefix(std::string lane_key) {
  lane_key[0] = static_cast<char>(Table::kBacklog);
  return lane_key;
}

std::string BacklogKey(const std::string& lane_key, MessageId id) {
  std::string key = storage::NumberedKey(lane_key, id.value);
  key[0] = static_cast<char>(Table::kBacklog);
  return key;
}

bool IsReady(const MessageRecord& record) {
  return record.stage == MessageStage::kQueued || record.stage == MessageStage::kFront ||
         (record.stage == MessageStage::kReturned && !record.due);
}

}  // namespace

MailboxIndex::MailboxIndex(Context& context) : context_(context) {
  for (const auto& [key, value] : context_.ledger.Rows(Key(Table::kLane))) {
    auto lane = DecodeRow<Lane>(value);
    lane.unread = lane.count;
    lane.first_unread = lane.head;
    Mailbox& mailbox = mailboxes_[lane.mailbox];
    mailbox.depth.ready += lane.count;
    mailbox.depth.backlog += lane.count;
    mailbox.depth.messages += lane.count;
    mailbox.depth.bytes += lane.bytes;
    if (lane.base) mailbox.depth.wanting_template += lane.count;
    context_.Raise(SignalKind::kMail, lane.mailbox);
    mailbox.lanes.emplace(key, std::move(lane));
  }
}

MailboxIndex::Lanes::iterator MailboxIndex::LaneOf(Mailbox& mailbox, const MessageRecord& record) {
  if (const auto first = mailbox.lanes.begin(); first != mailbox.lanes.end()) {
    const Lane& lane = first->second;
    if (std::tie(lane.kind, lane.from, lane.to, lane.base) ==
        std::tie(record.kind, record.from, record.to, record.base)) {
      return first;  // Most mailboxes have one lane, which is found without making its key.
    }
  }
  const auto [entry, is_new] = mailbox.lanes.try_emplace(LaneKey(record));
  if (is_new) entry->second = {{record.mailbox, record.from, record.to, record.kind, record.base}};
  return entry;
}

void MailboxIndex::Add(const MessageRecord& record) {
  Mailbox& mailbox = mailboxes_[record.mailbox];
  ++mailbox.depth.messages;
  mailbox.depth.bytes += record.size;
  if (record.stage == MessageStage::kHeld) ++mailbox.depth.held;
  if (!IsReady(record)) return;
  ++mailbox.depth.ready;
  if (record.base) ++mailbox.depth.wanting_template;
  auto& [key, lane] = *LaneOf(mailbox, record);
  if (record.stage == MessageStage::kQueued) {
    ++mailbox.depth.backlog;
    Enqueue(key, lane, record);
  } else {
    lane.ready.insert(record.id);
  }
  context_.Raise(SignalKind::kMail, record.mailbox);
}

void MailboxIndex::Remove(const MessageRecord& record) {
  const auto entry = mailboxes_.find(record.mailbox);
  if (entry == mailboxes_.end()) storage::ThrowDamaged("a message is in no mailbox");
  Mailbox& mailbox = entry->second;
  --mailbox.depth.messages;
  mailbox.depth.bytes -= record.size;
  if (record.stage == MessageStage::kHeld) --mailbox.depth.held;
  if (IsReady(record)) {
    --mailbox.depth.ready;
    if (record.base) --mailbox.depth.wanting_template;
    const auto place = LaneOf(mailbox, record);
    auto& [key, lane] = *place;
    if (record.stage == MessageStage::kQueued) {
      --mailbox.depth.backlog;
      Dequeue(key, lane, record);
    }
    if (lane.ready.erase(record.id) == 0) --lane.unread;
    if (lane.empty() && mailbox.lanes.size() > 1) mailbox.lanes.erase(place);
  }
  if (mailbox.depth.messages > 0 || spare_ == entry) return;
  if (spare_ && (*spare_)->second.depth.messages == 0) mailboxes_.erase(*spare_);
  spare_ = entry;
}

void MailboxIndex::Enqueue(const std::string& key, Lane& lane, const MessageRecord& record) {
  context_.ledger.Insert(BacklogKey(key, record.id), {});
  WillChange(key, lane);
  lane.bytes += record.size;
  if (++lane.count == 1) lane.head = record.id;
  if (lane.unread == 0 && lane.ready.size() < kReadAhead) {
    lane.ready.insert(record.id);
  } else if (lane.unread++ == 0) {
    lane.first_unread = record.id;
  }
}

void MailboxIndex::Dequeue(const std::string& key, Lane& lane, const MessageRecord& record) {
  context_.ledger.Erase(BacklogKey(key, record.id));
  WillChange(key, lane);
  lane.bytes -= record.size;
  --lane.count;
  const bool is_first = !lane.ready.empty() && *lane.ready.begin() == record.id;
  if (is_first) lane.head = {record.id.value + 1};
}

void MailboxIndex::WillChange(const std::string& key, const Lane& lane) {
  if (!changed_.contains(key)) changed_.emplace(key, ChangedLane{lane.mailbox, lane.count > 0});
}

const MailboxIndex::Lane* MailboxIndex::FindLane(std::string_view mailbox,
                                                 const std::string& key) const {
  const auto found = mailboxes_.find(mailbox);
  if (found == mailboxes_.end()) return nullptr;
  const auto lane = found->second.lanes.find(key);
  return lane == found->second.lanes.end() ? nullptr : &lane->second;
}

void MailboxIndex::EndStep() {
  for (const auto& [key, changed] : changed_) {
    const Lane* lane = FindLane(changed.mailbox, key);
    if (lane == nullptr || lane->count == 0) {
      if (changed.was_stored) context_.ledger.Erase(key);
    } else if (changed.was_stored) {
      context_.ledger.Put(key, wire::Encode(*lane));
    } else {
      context_.ledger.Insert(key, wire::Encode(*lane));
    }
  }
  changed_.clear();
}

void MailboxIndex::ReadAhead(const std::string& key, Lane& lane) const {
  context_.ledger.Scan(BacklogPrefix(key), BacklogKey(key, lane.first_unread),
                       [&](std::string_view row, std::string_view /*value*/) {
                         const MessageId id{storage::LastNumber(row)};
                         lane.ready.insert(id);
                         lane.first_unread = {id.value + 1};
                         return --lane.unread > 0 && lane.ready.size() < kReadAhead;
                       });
  if (lane.ready.empty()) storage::ThrowDamaged("a backlog is shorter than its count");
}

void MailboxIndex::VisitHeads(std::string_view mailbox, const LaneVisitor& visit) {
  const auto found = mailboxes_.find(mailbox);
  if (found == mailboxes_.end()) return;
  for (auto& [key, lane] : found->second.lanes) {
    if (lane.empty()) continue;
    if (lane.ready.empty()) ReadAhead(key, lane);
    visit(lane, *lane.ready.begin(), lane.ready.size() + lane.unread);
  }
}

MailboxDepth MailboxIndex::DepthOf(std::string_view mailbox) const {
  const auto found = mailboxes_.find(mailbox);
  return found == mailboxes_.end() ? MailboxDepth{} : found->second.depth;
}

std::vector<std::string> MailboxIndex::Occupied() const {
  std::vector<std::string> names;
  names.reserve(mailboxes_.size());
  for (const auto& [name, mailbox] : mailboxes_) {
    if (mailbox.depth.messages > 0) names.push_back(name);
  }
  return names;
}

}  // namespace bulkhead::core
