#include "broker/core/message_table.h"

namespace bulkhead::core {
namespace {

struct PendingRow {
  std::string room;
  uint64_t size = 0;

  BH_FIELDS(room, size)
};

bool IsInFlight(const MessageRecord& record) {
  return record.stage == MessageStage::kFront || record.stage == MessageStage::kHeld ||
         record.stage == MessageStage::kReturned;
}

bool IsInMailbox(const MessageRecord& record) {
  return IsInFlight(record) || record.stage == MessageStage::kQueued;
}

std::string KeyOf(const MessageRecord& record) {
  return Key(IsInFlight(record) ? Table::kInFlight : Table::kTicket, record.id);
}

}  // namespace

MessageTable::MessageTable(Context& context) : context_(context), mailboxes_(context) {
  for (const auto& row : context_.ledger.Rows(Key(Table::kInFlight))) {
    Index(DecodeRow<MessageRecord>(row.value));
  }
  for (const auto& row : context_.ledger.Rows(Key(Table::kPending))) {
    const auto pending = DecodeRow<PendingRow>(row.value);
    CountPending(pending.room, pending.size);
  }
}

void MessageTable::CountPending(const std::string& room, uint64_t size) {
  MailboxDepth& depth = waiting_rooms_[room];
  ++depth.messages;
  depth.bytes += size;
  ++pending_;
}

void MessageTable::AddPending(const MessageRecord& record) {
  const PendingRow row{WaitingRoomOf(record.from, record.to), record.size};
  context_.ledger.Insert(Key(Table::kPending, record.id), wire::Encode(row));
  CountPending(row.room, row.size);
}

void MessageTable::RemovePending(const MessageRecord& record) {
  const std::string room = WaitingRoomOf(record.from, record.to);
  context_.ledger.Erase(Key(Table::kPending, record.id));
  MailboxDepth& depth = waiting_rooms_[room];
  depth.bytes -= record.size;
  if (--depth.messages == 0) waiting_rooms_.erase(room);
  --pending_;
  context_.Raise(SignalKind::kRoom, room);
}

MailboxDepth MessageTable::DepthOfWaitingRoom(std::string_view name) const {
  const auto found = waiting_rooms_.find(name);
  return found == waiting_rooms_.end() ? MailboxDepth{} : found->second;
}

std::optional<MessageRecord> MessageTable::Find(MessageId id) const {
  if (const auto found = in_flight_.find(id); found != in_flight_.end()) return found->second;
  return DecodeIfAny<MessageRecord>(context_.ledger.Get(Key(Table::kTicket, id)));
}

MessageRecord MessageTable::Get(MessageId id) const {
  std::optional<MessageRecord> record = Find(id);
  if (!record) storage::ThrowDamaged("message " + id.ToString() + " is missing");
  return std::move(*record);
}

bool MessageTable::HasRoomAtFront(std::string_view mailbox) const {
  const MailboxDepth depth = mailboxes_.DepthOf(mailbox);
  return depth.ready == 0 || (depth.backlog == 0 && in_flight_.size() < context_.front_size);
}

void MessageTable::Add(MessageRecord&& record) {
  if (record.stage == MessageStage::kQueued && HasRoomAtFront(record.mailbox)) {
    record.stage = MessageStage::kFront;
    unstored_.insert(record.id);
  } else {
    context_.ledger.Insert(KeyOf(record), wire::Encode(record));
  }
  Index(std::move(record));
}

void MessageTable::EndStep() {
  for (const MessageId id : unstored_) {
    context_.ledger.Insert(Key(Table::kInFlight, id), wire::Encode(in_flight_.at(id)));
  }
  unstored_.clear();
  mailboxes_.EndStep();
}

void MessageTable::EraseRow(const MessageRecord& record) {
  if (unstored_.erase(record.id) == 0) context_.ledger.Erase(KeyOf(record));
}

void MessageTable::Replace(const MessageRecord& before, MessageRecord after) {
  Unindex(before);
  if (IsInFlight(before) != IsInFlight(after)) {
    EraseRow(before);
    context_.ledger.Insert(KeyOf(after), wire::Encode(after));
  } else if (!unstored_.contains(after.id)) {
    context_.ledger.Put(KeyOf(after), wire::Encode(after));
  }
  if (IsInMailbox(before) && !IsInMailbox(after)) context_.Raise(SignalKind::kRoom, before.mailbox);
  Index(std::move(after));
}

void MessageTable::Remove(const MessageRecord& before) {
  Unindex(before);
  EraseRow(before);
  if (IsInMailbox(before)) context_.Raise(SignalKind::kRoom, before.mailbox);
}

void MessageTable::Index(MessageRecord&& record) {
  if (IsInMailbox(record)) mailboxes_.Add(record);
  if (record.stage == MessageStage::kPending) AddPending(record);
  if (record.stage == MessageStage::kHeld) holds_[record.delivery->life].insert(record.id);
  if (record.due) due_.emplace(*record.due, record.id);
  if (const MessageId id = record.id; IsInFlight(record)) in_flight_.emplace(id, std::move(record));
}

void MessageTable::Unindex(const MessageRecord& record) {
  if (IsInMailbox(record)) mailboxes_.Remove(record);
  if (record.stage == MessageStage::kPending) RemovePending(record);
  in_flight_.erase(record.id);
  if (record.stage == MessageStage::kHeld) {
    const auto holds = holds_.find(record.delivery->life);
    holds->second.erase(record.id);
    if (holds->second.empty()) holds_.erase(holds);
  }
  if (record.due) due_.erase({*record.due, record.id});
}

std::vector<MessageId> MessageTable::HeldBy(LifeId life) const {
  const auto found = holds_.find(life);
  if (found == holds_.end()) return {};
  return {found->second.begin(), found->second.end()};
}

size_t MessageTable::CountHeldBy(LifeId life) const {
  const auto found = holds_.find(life);
  return found == holds_.end() ? 0 : found->second.size();
}

std::vector<MessageId> MessageTable::InFlight() const {
  std::vector<MessageId> ids;
  ids.reserve(in_flight_.size());
  for (const auto& [id, record] : in_flight_) ids.push_back(id);
  return ids;
}

std::optional<std::pair<Instant, MessageId>> MessageTable::NextDue() const {
  if (due_.empty()) return std::nullopt;
  return *due_.begin();
}

}  // namespace bulkhead::core
