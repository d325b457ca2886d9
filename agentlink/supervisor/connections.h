#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "agentlink/supervisor/bridge.h"
#include "agentlink/supervisor/callers.h"
#include "agentlink/supervisor/link.h"
#include "agentlink/supervisor/loopback.h"
#include "agentlink/supervisor/poller.h"

namespace bulkhead::supervisor {

// The sockets that listen on Start::ports.
struct PortListeners {
  std::vector<Fd> sockets;
  bool own_user_only = false;
};

// The supervisor's end of the connections that one stream link carries, in both directions.
class Connections {
 public:
  // The listeners outlast links, so a client that connects between two of them waits. Only a
  // remote box has `callers`.
  Connections(SupervisorLink& link, const PortListeners& listeners, Callers* callers)
      : link_(link), listeners_(listeners), callers_(callers) {}

  void Open(const DialPort& dial);
  void Join(uint64_t channel, Fd socket) {
    bridges_.try_emplace(channel, channel, std::move(socket));
  }
  // Data, Credit or Close. The broker is trusted to keep the rules.
  void Take(const auto& frame) {
    const auto entry = bridges_.find(frame.channel);
    if (entry != bridges_.end() && entry->second.Take(frame)) Settle(entry);
  }

  // `room` is whether the link can take more data.
  void Want(Poller& poller, bool room) const;
  void Pump(const Poller& poller, bool room);

  // No client waits, and all that was sent from the sandbox has been passed on.
  bool Delivered();

 private:
  using Bridges = std::map<uint64_t, Bridge>;

  struct Dialing {
    uint16_t port = 0;
    Loopback address = Loopback::kV4;
    Fd socket;
  };

  // Services and the agent's socket each have their own, so that neither shuts out the other.
  struct Door {
    uint64_t next_channel = 0;
    size_t open = 0;  // Of bridges_.
  };

  bool MayAccept(const Door& door) const {
    return door.open < kMostAccepted && Clock::now() >= starved_until_;
  }
  void WantClients(Poller& poller, const Door& door, const Fd& listener) const;
  void Accept(Door& door, const Fd& listener);
  void Connect(uint64_t channel, uint16_t port, Loopback address);
  void FinishDial(uint64_t channel, int error);
  void Read(const Poller& poller);
  void Settle(Bridges::iterator entry);

  SupervisorLink& link_;
  const PortListeners& listeners_;
  Callers* callers_;
  std::map<uint64_t, Dialing> dialing_;
  Bridges bridges_;
  Door ports_{kFirstAccepted};
  Door gate_{kFirstCalling};
  uint64_t last_read_ = 0;  // The next round begins after this channel.
  Clock::time_point starved_until_;
};

}  // namespace bulkhead::supervisor
