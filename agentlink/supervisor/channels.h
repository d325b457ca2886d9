#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "agentlink/supervisor/connections.h"
#include "agentlink/supervisor/running_command.h"

namespace bulkhead::supervisor {

// The supervisor's end of all the channels of one stream link. They end with it.
class LinkChannels {
 public:
  LinkChannels(SupervisorLink& link, const PortListeners& listeners, Callers* callers)
      : link_(link), connections_(link, listeners, callers) {}

  // Returns the command if it is detached, and so is not the channel's.
  std::optional<CommandProcesses> Open(const OpenExec& open);
  void Open(const DialPort& dial) { connections_.Open(dial); }
  void Join(uint64_t channel, Fd socket) { connections_.Join(channel, std::move(socket)); }

  // Data, Credit, Resize or Close. The channel may have ended while the frame was on its way.
  void Take(const Data& data) { ToCommand(data) ? void() : connections_.Take(data); }
  void Take(const Credit& credit) { ToCommand(credit) ? void() : connections_.Take(credit); }
  void Take(const Resize& resize) { ToCommand(resize); }
  void Take(const Close& close);

  // As for CommandProcesses.
  void Reaped(pid_t pid, int exit_code);

  // `room` is whether the link can take more data.
  void Want(Poller& poller, bool room) const;
  void Pump(const Poller& poller, bool room);

  // Nothing that dead processes wrote is still to be passed on.
  bool Delivered() { return connections_.Delivered() && commands_.empty(); }

 private:
  bool ToCommand(const auto& frame) {
    const auto entry = commands_.find(frame.channel);
    if (entry != commands_.end()) entry->second.Take(frame);
    return entry != commands_.end();
  }

  SupervisorLink& link_;
  std::map<uint64_t, RunningCommand> commands_;
  Connections connections_;
};

}  // namespace bulkhead::supervisor
