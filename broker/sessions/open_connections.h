#pragma once

// The broker's open connections, by the ids that cores know them by. It sends what a core has
// decided, and holds back each answer that must wait for the disk.

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "broker/core/effects.h"
#include "broker/gate/connection.h"
#include "broker/sessions/store.h"

namespace bulkhead::sessions {

class OpenConnections {
 public:
  explicit OpenConnections(Store& store) : store_(store) {}

  // No id is used twice. Remove the connection before it is destroyed.
  core::ConnectionId Add(gate::Connection& connection);
  void Remove(core::ConnectionId id) { connections_.erase(id); }

  // Call once the frames' batch is written. Frames for a connection that has closed are dropped. If
  // the sync that a frame waits for fails, its connection is closed, so that the client resends.
  void Send(const std::vector<core::Outgoing>& outgoing);
  void Abort(core::ConnectionId id) const;

 private:
  gate::Connection* Find(core::ConnectionId id) const;
  void Release(const std::vector<core::ConnectionId>& held, bool is_synced) const;

  Store& store_;
  std::unordered_map<core::ConnectionId, gate::Connection*> connections_;
  uint64_t opened_ = 0;
};

}  // namespace bulkhead::sessions
