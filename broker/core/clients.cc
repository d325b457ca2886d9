#include "broker/core/clients.h"

#include "base/format.h"

namespace bulkhead::core {
namespace {

struct HolderRow {
  LifeId life{};
  std::string client;
  int32_t pid = 0;
  uint64_t birth = 0;
  std::optional<bool> serial;

  BH_FIELDS(life, client, pid, birth, serial)
};

std::string OutcomeKey(const ClientId& id, uint64_t call) {
  return Key(Table::kOutcome, id.life, id.name, call);
}

}  // namespace

Clients::Clients(Context& context) : context_(context) {
  for (const auto& stored : context_.ledger.Rows(Key(Table::kHolder))) {
    auto row = DecodeRow<HolderRow>(stored.value);
    ++remembered_[row.life];
    clients_[{row.life, std::move(row.client)}] = {.process = {row.pid, row.birth},
                                                   .holding = true,
                                                   .reading = row.serial.has_value(),
                                                   .serial = row.serial.has_value()};
  }
}

std::string Clients::Unnamed(ConnectionId connection) {
  return "#" + std::to_string(static_cast<uint64_t>(connection));
}

void Clients::Attach(const ClientId& id, Client& client, ConnectionId connection) {
  if (client.connection) {
    by_connection_.erase({*client.connection, id});
  } else if (!IsUnnamed(id.name)) {
    for (const auto& row : context_.ledger.Rows(Key(Table::kOutcome, id.life, id.name))) {
      client.outcomes[storage::LastNumber(row.key)] = DecodeRow<CallOutcome>(row.value);
      ++remembered_[id.life];
    }
  }
  client.connection = connection;
  by_connection_.emplace(connection, id);
}

void Clients::Pass(const ClientId& id, Client& client, uint64_t done) {
  client.done = std::max(client.done, done);
  while (!client.outcomes.empty() && client.outcomes.begin()->first <= done) {
    context_.ledger.Erase(OutcomeKey(id, client.outcomes.begin()->first));
    client.outcomes.erase(client.outcomes.begin());
    --remembered_[id.life];
  }
}

Result<std::optional<CallOutcome>> Clients::Admit(const Call& call, std::optional<uint64_t> done,
                                                  const ProcessId& process) {
  const ClientId& id = call.client;
  uint64_t& remembered = remembered_[id.life];
  const auto too_many = [&] {
    return Fail(Code::kTooLarge,
                "{} has {} calls that no `done` mark has passed (limits.remembered_calls); keep "
                "one `client`, and give each call the `done` of those that were answered",
                call.caller, context_.limits.remembered_calls);
  };
  const bool unnamed = IsUnnamed(id.name);
  auto found = clients_.find(id);
  if (found == clients_.end()) {
    if (!unnamed && remembered >= context_.limits.remembered_calls) return too_many();
    found = clients_.emplace(id, Client{}).first;
    ++remembered;
  }
  Client& client = found->second;
  if (client.connection != call.connection) {
    Attach(id, client, call.connection);
    // What the client holds now lasts as long as its new process.
    if (std::exchange(client.process, process) != process && std::exchange(client.holding, false)) {
      NoteHolding(id);
    }
  }
  if (unnamed) return std::nullopt;
  if (done) Pass(id, client, *done);
  if (client.done > 0 && call.id <= client.done) {
    return Fail(Code::kInvalid, "call {} is behind this client's `done` mark, {}; use a new id",
                call.id, client.done);
  }
  if (const auto outcome = client.outcomes.find(call.id); outcome != client.outcomes.end()) {
    return outcome->second;
  }
  if (remembered > context_.limits.remembered_calls) return too_many();
  return std::nullopt;
}

void Clients::Remember(const Call& call) {
  if (IsUnnamed(call.client.name)) return;
  const std::string key = OutcomeKey(call.client, call.id);
  if (clients_.at(call.client).outcomes.insert_or_assign(call.id, *call.outcome).second) {
    ++remembered_[call.client.life];
    context_.ledger.Insert(key, wire::Encode(*call.outcome));
  } else {
    context_.ledger.Put(key, wire::Encode(*call.outcome));
  }
}

void Clients::StoreHolder(const ClientId& id, Client& client) {
  client.holding = true;
  HolderRow row{id.life, id.name, client.process.pid, client.process.birth};
  if (client.serial) row.serial = true;
  context_.ledger.Put(Key(Table::kHolder, id.life, id.name), wire::Encode(row));
}

void Clients::NoteHolding(const ClientId& id) {
  if (Client& client = clients_.at(id); !client.holding) StoreHolder(id, client);
}

void Clients::NoteReading(const ClientId& id, bool serial) {
  Client& client = clients_.at(id);
  client.reading = true;
  if (std::exchange(client.serial, serial) != serial || !client.holding) StoreHolder(id, client);
}

std::optional<std::string> Clients::SerialReaderOf(LifeId life) const {
  std::optional<std::string> reader;
  for (auto next = clients_.lower_bound({life, {}});
       next != clients_.end() && next->first.life == life; ++next) {
    if (!next->second.reading) continue;
    if (reader || !next->second.serial) return std::nullopt;
    reader = next->first.name;
  }
  return reader;
}

std::vector<ClientId> Clients::On(ConnectionId connection) const {
  std::vector<ClientId> ids;
  for (auto next = by_connection_.lower_bound({connection, {}});
       next != by_connection_.end() && next->first == connection; ++next) {
    ids.push_back(next->second);
  }
  return ids;
}

std::vector<ClientId> Clients::Of(LifeId life) const {
  std::vector<ClientId> ids;
  for (auto next = clients_.lower_bound({life, {}});
       next != clients_.end() && next->first.life == life; ++next) {
    ids.push_back(next->first);
  }
  return ids;
}

std::vector<std::pair<ClientId, ProcessId>> Clients::Absent() const {
  std::vector<std::pair<ClientId, ProcessId>> absent;
  for (const auto& [id, client] : clients_) {
    if (!client.connection) absent.emplace_back(id, client.process);
  }
  return absent;
}

bool Clients::End(const ClientId& id) {
  const Client client = std::move(clients_.extract(id).mapped());
  if (client.connection) by_connection_.erase({*client.connection, id});
  if (client.holding) context_.ledger.Erase(Key(Table::kHolder, id.life, id.name));
  remembered_[id.life] -= 1 + client.outcomes.size();
  return client.holding;
}

void Clients::ForgetOutcomes(const ClientId& id) { Pass(id, clients_.at(id), UINT64_MAX); }

void Clients::ForgetOutcomes(LifeId life) {
  context_.ledger.EraseAll(Key(Table::kOutcome, life));
  remembered_.erase(life);
}

}  // namespace bulkhead::core
