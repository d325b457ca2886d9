#include "broker/core/tickets.h"

namespace bulkhead::core {
namespace {

struct PendingRow {
  std::string room;
  uint64_t size = 0;

  BH_FIELDS(room, size)
};

bool IsInFlight(const Ticket& ticket) {
  return ticket.stage == TicketStage::kFront || ticket.stage == TicketStage::kHeld ||
         ticket.stage == TicketStage::kReturned;
}

bool IsInMailbox(const Ticket& ticket) {
  return IsInFlight(ticket) || ticket.stage == TicketStage::kQueued;
}

std::string KeyOf(const Ticket& ticket) {
  return Key(IsInFlight(ticket) ? Table::kInFlight : Table::kTicket, ticket.id);
}

}  // namespace

Tickets::Tickets(Context& context) : context_(context), mailboxes_(context) {
  for (const auto& row : context_.ledger.Rows(Key(Table::kInFlight))) {
    Index(DecodeRow<Ticket>(row.value));
  }
  for (const auto& row : context_.ledger.Rows(Key(Table::kPending))) {
    const auto pending = DecodeRow<PendingRow>(row.value);
    CountPending(pending.room, pending.size);
  }
}

void Tickets::CountPending(const std::string& room, uint64_t size) {
  MailboxDepth& depth = waiting_rooms_[room];
  ++depth.messages;
  depth.bytes += size;
  ++pending_;
}

void Tickets::AddPending(const Ticket& ticket) {
  const PendingRow row{WaitingRoomOf(ticket.from, ticket.to), ticket.size};
  context_.ledger.Insert(Key(Table::kPending, ticket.id), wire::Encode(row));
  CountPending(row.room, row.size);
}

void Tickets::RemovePending(const Ticket& ticket) {
  const std::string room = WaitingRoomOf(ticket.from, ticket.to);
  context_.ledger.Erase(Key(Table::kPending, ticket.id));
  MailboxDepth& depth = waiting_rooms_[room];
  depth.bytes -= ticket.size;
  if (--depth.messages == 0) waiting_rooms_.erase(room);
  --pending_;
  context_.Raise(SignalKind::kRoom, room);
}

MailboxDepth Tickets::DepthOfWaitingRoom(std::string_view name) const {
  const auto found = waiting_rooms_.find(name);
  return found == waiting_rooms_.end() ? MailboxDepth{} : found->second;
}

std::optional<Ticket> Tickets::Find(MessageId id) const {
  if (const auto found = in_flight_.find(id); found != in_flight_.end()) return found->second;
  return DecodeIfAny<Ticket>(context_.ledger.Get(Key(Table::kTicket, id)));
}

Ticket Tickets::Get(MessageId id) const {
  std::optional<Ticket> ticket = Find(id);
  if (!ticket) storage::ThrowDamaged("message " + id.ToString() + " is missing");
  return std::move(*ticket);
}

bool Tickets::HasRoomAtFront(std::string_view mailbox) const {
  const MailboxDepth depth = mailboxes_.DepthOf(mailbox);
  return depth.ready == 0 || (depth.backlog == 0 && in_flight_.size() < context_.front_size);
}

void Tickets::Add(Ticket&& ticket) {
  if (ticket.stage == TicketStage::kQueued && HasRoomAtFront(ticket.mailbox)) {
    ticket.stage = TicketStage::kFront;
    unstored_.insert(ticket.id);
  } else {
    context_.ledger.Insert(KeyOf(ticket), wire::Encode(ticket));
  }
  Index(std::move(ticket));
}

void Tickets::EndStep() {
  for (const MessageId id : unstored_) {
    context_.ledger.Insert(Key(Table::kInFlight, id), wire::Encode(in_flight_.at(id)));
  }
  unstored_.clear();
  mailboxes_.EndStep();
}

void Tickets::EraseRow(const Ticket& ticket) {
  if (unstored_.erase(ticket.id) == 0) context_.ledger.Erase(KeyOf(ticket));
}

void Tickets::Replace(const Ticket& before, Ticket after) {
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

void Tickets::Remove(const Ticket& before) {
  Unindex(before);
  EraseRow(before);
  if (IsInMailbox(before)) context_.Raise(SignalKind::kRoom, before.mailbox);
}

void Tickets::Index(Ticket&& ticket) {
  if (IsInMailbox(ticket)) mailboxes_.Add(ticket);
  if (ticket.stage == TicketStage::kPending) AddPending(ticket);
  if (ticket.stage == TicketStage::kHeld) holds_[ticket.delivery->life].insert(ticket.id);
  if (ticket.due) due_.emplace(*ticket.due, ticket.id);
  if (const MessageId id = ticket.id; IsInFlight(ticket)) in_flight_.emplace(id, std::move(ticket));
}

void Tickets::Unindex(const Ticket& ticket) {
  if (IsInMailbox(ticket)) mailboxes_.Remove(ticket);
  if (ticket.stage == TicketStage::kPending) RemovePending(ticket);
  in_flight_.erase(ticket.id);
  if (ticket.stage == TicketStage::kHeld) {
    const auto holds = holds_.find(ticket.delivery->life);
    holds->second.erase(ticket.id);
    if (holds->second.empty()) holds_.erase(holds);
  }
  if (ticket.due) due_.erase({*ticket.due, ticket.id});
}

std::vector<MessageId> Tickets::HeldBy(LifeId life) const {
  const auto found = holds_.find(life);
  if (found == holds_.end()) return {};
  return {found->second.begin(), found->second.end()};
}

size_t Tickets::CountHeldBy(LifeId life) const {
  const auto found = holds_.find(life);
  return found == holds_.end() ? 0 : found->second.size();
}

std::vector<MessageId> Tickets::InFlight() const {
  std::vector<MessageId> ids;
  ids.reserve(in_flight_.size());
  for (const auto& [id, ticket] : in_flight_) ids.push_back(id);
  return ids;
}

std::optional<std::pair<Instant, MessageId>> Tickets::NextDue() const {
  if (due_.empty()) return std::nullopt;
  return *due_.begin();
}

}  // namespace bulkhead::core
