#include "broker/sessions/open_connections.h"

namespace bulkhead::sessions {

core::ConnectionId OpenConnections::Add(gate::Connection& connection) {
  return connections_.emplace(core::ConnectionId{++opened_}, &connection).first->first;
}

gate::Connection* OpenConnections::Find(core::ConnectionId id) const {
  const auto found = connections_.find(id);
  return found == connections_.end() ? nullptr : found->second;
}

void OpenConnections::Abort(core::ConnectionId id) const {
  if (gate::Connection* connection = Find(id)) connection->Abort();
}

void OpenConnections::Send(const std::vector<core::Outgoing>& outgoing) {
  const bool is_synced = store_.IsSynced();
  std::vector<core::ConnectionId> held;
  for (const core::Outgoing& out : outgoing) {
    const bool hold = out.after_sync && !is_synced;
    if (gate::Connection* to = Find(out.connection)) to->Send(out.frame, hold);
    if (hold) held.push_back(out.connection);
  }
  // Flushing comes second, so that all the frames for one connection leave in one system call.
  for (const core::Outgoing& out : outgoing) {
    if (gate::Connection* to = Find(out.connection)) to->Flush();
  }
  if (held.empty()) return;
  store_.AfterSync(
      [this, held = std::move(held)](const Result<void>& sync) { Release(held, sync.ok()); });
}

void OpenConnections::Release(const std::vector<core::ConnectionId>& held, bool is_synced) const {
  for (const core::ConnectionId id : held) {
    if (gate::Connection* to = Find(id)) is_synced ? to->Release(1) : to->Abort();
  }
  for (const core::ConnectionId id : held) {
    if (gate::Connection* to = Find(id)) to->Flush();
  }
}

}  // namespace bulkhead::sessions
