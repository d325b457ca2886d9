#pragma once

// The supervisor's end of the stream link's channels. Each carries a command or a connection.

#include <cstdint>
#include <map>
#include <vector>

#include "agentlink/supervisor/bridge.h"
#include "agentlink/supervisor/callers.h"
#include "agentlink/supervisor/commands.h"
#include "agentlink/supervisor/link.h"
#include "agentlink/supervisor/loopback.h"
#include "agentlink/supervisor/poller.h"

namespace bulkhead::supervisor {

// The sockets that listen on Start::ports.
struct PortListeners {
  std::vector<Fd> sockets;
  bool own_user_only = false;
};

// The commands and the connections, in both directions, of one stream link. They end with the link.
class LinkChannels {
 public:
  // The listeners outlast links, so a client that connects between two of them waits. Only a
  // remote box has `callers`.
  LinkChannels(SupervisorLink& link, const PortListeners& listeners, Callers* callers)
      : link_(link), listeners_(listeners), callers_(callers) {}

  // Starts a command. Returns it if it is detached, since it then does not belong to the channel.
  std::optional<CommandProcesses> Open(const OpenExec& open);
  void Open(const DialPort& dial);
  void Join(uint64_t channel, Fd socket) {
    bridges_.try_emplace(channel, channel, std::move(socket));
  }

  // Each Take allows for a channel that ended while the frame was on its way.
  void Take(const Data& data) { ToCommand(data) ? void() : ToBridge(data); }
  void Take(const Credit& credit) { ToCommand(credit) ? void() : ToBridge(credit); }
  void Take(const Resize& resize) { ToCommand(resize); }
  void Take(const Close& close);

  // Tells each command that a process has been reaped.
  void Reaped(pid_t pid, int exit_code);

  // `room` is whether the link can take more data.
  void Want(Poller& poller, bool room) const;
  void Pump(const Poller& poller, bool room);

  // Whether no client waits, and all that dead processes wrote has been passed on.
  bool Delivered();

 private:
  using Bridges = std::map<uint64_t, Bridge>;

  struct Dialing {
    uint16_t port = 0;
    Loopback address = Loopback::kV4;
    Fd socket;
  };

  // Counts the connections accepted from one source. Services and the agent's socket each have
  // their own count, so that neither shuts out the other.
  struct AcceptQuota {
    uint64_t next_channel = 0;
    size_t open = 0;  // How many of `bridges_` it has.
  };

  bool ToCommand(const auto& frame) {
    const auto entry = commands_.find(frame.channel);
    if (entry != commands_.end()) entry->second.Take(frame);
    return entry != commands_.end();
  }
  // The broker is trusted to keep the rules.
  void ToBridge(const auto& frame) {
    const auto entry = bridges_.find(frame.channel);
    if (entry != bridges_.end() && entry->second.Take(frame)) Settle(entry);
  }

  bool MayAccept(const AcceptQuota& quota) const {
    return quota.open < kMostAccepted && Clock::now() >= starved_until_;
  }
  void WantClients(Poller& poller, const AcceptQuota& quota, const Fd& listener) const;
  void Accept(AcceptQuota& quota, const Fd& listener);
  void Connect(uint64_t channel, uint16_t port, Loopback address);
  void FinishDial(uint64_t channel, int error);
  void Read(const Poller& poller);
  void Settle(Bridges::iterator entry);

  SupervisorLink& link_;
  const PortListeners& listeners_;
  Callers* callers_;
  std::map<uint64_t, RunningCommand> commands_;
  std::map<uint64_t, Dialing> dialing_;
  Bridges bridges_;
  AcceptQuota ports_{kFirstAccepted};
  AcceptQuota gate_{kFirstCalling};
  uint64_t last_read_ = 0;  // The next round begins after this channel.
  Clock::time_point starved_until_;
};

}  // namespace bulkhead::supervisor
