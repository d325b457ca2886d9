#include "broker/core/tickets.h"

namespace bulkhead::core {
namespace {

bool IsInFlight(const Ticket& ticket) {
  return ticket.stage == Stage::kHeld || ticket.stage == Stage::kReturned;
}

bool IsInMailbox(const Ticket& ticket) {
  return IsInFlight(ticket) || ticket.stage == Stage::kQueued;
}

std::string KeyOf(const Ticket& ticket) {
  return Key(IsInFlight(ticket) ? Table::kInFlight : Table::kTicket, ticket.id);
}

}  // namespace

Tickets::Tickets(Context& context) : context_(context), mailboxes_(context) {
  for (const auto& row : context_.ledger.Rows(Key(Table::kInFlight))) {
    Index(DecodeRow<Ticket>(row.value));
  }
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

void Tickets::Add(const Ticket& ticket) {
  context_.ledger.Insert(KeyOf(ticket), wire::Encode(ticket));
  Index(ticket);
}

void Tickets::Replace(const Ticket& before, const Ticket& after) {
  Unindex(before);
  if (IsInFlight(before) == IsInFlight(after)) {
    context_.ledger.Put(KeyOf(after), wire::Encode(after));
    Index(after);
  } else {
    context_.ledger.Erase(KeyOf(before));
    Add(after);
  }
  if (IsInMailbox(before) && !IsInMailbox(after)) context_.Raise(SignalKind::kRoom, before.mailbox);
}

void Tickets::Remove(const Ticket& before) {
  Unindex(before);
  context_.ledger.Erase(KeyOf(before));
  if (IsInMailbox(before)) context_.Raise(SignalKind::kRoom, before.mailbox);
}

void Tickets::Index(const Ticket& ticket) {
  if (IsInMailbox(ticket)) mailboxes_.Add(ticket);
  if (IsInFlight(ticket)) in_flight_.emplace(ticket.id, ticket);
  if (ticket.stage == Stage::kHeld) holds_[ticket.delivery->life].insert(ticket.id);
  if (ticket.due) due_.emplace(*ticket.due, ticket.id);
}

void Tickets::Unindex(const Ticket& ticket) {
  if (IsInMailbox(ticket)) mailboxes_.Remove(ticket);
  in_flight_.erase(ticket.id);
  if (ticket.stage == Stage::kHeld) {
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
