#include "agentlink/supervisor/channels.h"

#include <algorithm>

#include "base/format.h"

namespace bulkhead::supervisor {
namespace {

// A round of reads ends at this many pieces, which is all that anything else waits behind.
constexpr size_t kRound = 4;
// How long to wait before accepting again, after running out of descriptors.
constexpr Duration kStarvedPause{100};

std::string NothingListens(uint16_t port) { return Format("nothing listens on port {}", port); }

}  // namespace

void LinkChannels::Open(const DialPort& dial) {
  // Otherwise whoever may reach a server on that port would get this agent's way out instead.
  if (std::ranges::find(listeners_.sockets, dial.port, PortOf) != listeners_.sockets.end()) {
    return link_.Send(
        Dialed{dial.channel,
               Format("port {} leads out of the sandbox, not to a server in it", dial.port)});
  }
  Connect(dial.channel, dial.port, Loopback::kV4);
}

void LinkChannels::Connect(uint64_t channel, uint16_t port, Loopback address) {
  Result<Fd> socket = ConnectToLoopback(address, port);
  if (socket) {
    dialing_[channel] = {port, address, std::move(*socket)};
  } else {
    // The sandbox may well have no IPv6, and then it is the refusal on IPv4 that counts.
    link_.Send(
        Dialed{channel, address == Loopback::kV4 ? socket.error().message : NothingListens(port)});
  }
}

void LinkChannels::FinishDial(uint64_t channel, int error) {
  Dialing dial = std::move(dialing_.extract(channel).mapped());
  // A server that has already reset the connection may have sent something first.
  if (error == 0 || error == ECONNRESET || error == EPIPE) {
    bridges_.try_emplace(channel, channel, std::move(dial.socket));
    link_.Send(Dialed{channel});
  } else if (error != ECONNREFUSED) {
    link_.Send(Dialed{channel,
                      SystemError(error, Format("cannot connect to port {}", dial.port)).message});
  } else if (dial.address == Loopback::kV4) {
    Connect(channel, dial.port, Loopback::kV6);
  } else {
    link_.Send(Dialed{channel, NothingListens(dial.port)});
  }
}

void LinkChannels::Accept(AcceptQuota& quota, const Fd& listener) {
  while (MayAccept(quota)) {
    Result<Fd> client = AcceptClient(listener);
    if (!client) starved_until_ = Clock::now() + kStarvedPause;
    if (!client || !*client) return;
    if (&quota == &ports_ && listeners_.own_user_only && !CheckPeerIsOwnUser(*client)) {
      ResetOnClose(*client);
      continue;
    }
    const uint64_t channel = quota.next_channel++;
    &quota == &gate_ ? link_.Send(Calling{channel, callers_->Identify(*client)})
                     : link_.Send(Accepted{channel, PortOf(listener)});
    Join(channel, std::move(*client));
    ++quota.open;
  }
}

void LinkChannels::WantClients(Poller& poller, const AcceptQuota& quota, const Fd& listener) const {
  if (MayAccept(quota)) {
    poller.Want(listener.get(), POLLIN);
  } else if (quota.open < kMostAccepted) {
    poller.WakeAt(starved_until_);
  }
}

void LinkChannels::Want(Poller& poller, bool room) const {
  for (const auto& [channel, command] : commands_) command.Want(poller, room);
  // While a link is cut, clients wait in the kernel's queue, which has a bound.
  if (!link_.awaits_peer()) {
    for (const Fd& listener : listeners_.sockets) WantClients(poller, ports_, listener);
    if (callers_ != nullptr) WantClients(poller, gate_, callers_->listener());
  }
  for (const auto& [channel, dial] : dialing_) poller.Want(dial.socket.get(), POLLOUT);
  for (const auto& [channel, bridge] : bridges_) {
    if (room && bridge.wants_to_read()) poller.Want(bridge.fd(), POLLIN);
    if (bridge.wants_to_write()) poller.Want(bridge.fd(), POLLOUT);
  }
}

void LinkChannels::Pump(const Poller& poller, bool room) {
  for (auto next = dialing_.begin(); next != dialing_.end();) {
    const auto entry = next++;
    if (const auto error = ConnectionError(entry->second.socket)) FinishDial(entry->first, *error);
  }
  for (const Fd& listener : listeners_.sockets) {
    if (poller.Ready(listener.get())) Accept(ports_, listener);
  }
  if (callers_ != nullptr && poller.Ready(callers_->listener().get())) {
    Accept(gate_, callers_->listener());
  }
  if (room) Read(poller);
  for (auto next = bridges_.begin(); next != bridges_.end();) {
    const auto entry = next++;
    if (poller.Ready(entry->second.fd())) Settle(entry);
  }
  for (auto entry = commands_.begin(); entry != commands_.end();) {
    entry = entry->second.Pump(link_, room) ? std::next(entry) : commands_.erase(entry);
  }
}

void LinkChannels::Read(const Poller& poller) {
  auto entry = bridges_.upper_bound(last_read_);
  const size_t piece = link_.piece();
  const size_t most = link_.unsent() + kRound * piece;
  for (size_t left = bridges_.size(); left > 0 && link_.unsent() < most; --left, ++entry) {
    if (entry == bridges_.end()) entry = bridges_.begin();
    if (!poller.Ready(entry->second.fd())) continue;
    last_read_ = entry->first;
    if (std::optional<Data> data = entry->second.Read(piece)) link_.Send(std::move(*data));
  }
}

void LinkChannels::Settle(Bridges::iterator entry) {
  Bridge& bridge = entry->second;
  if (const std::optional<Credit> credit = bridge.Write()) link_.Send(*credit);
  if (const std::optional<Close> close = bridge.Finish()) link_.Send(*close);
  if (!bridge.done()) return;
  if (entry->first >= kFirstAccepted) --(entry->first >= kFirstCalling ? gate_ : ports_).open;
  bridges_.erase(entry);
}

bool LinkChannels::Delivered() {
  for (const Fd& listener : listeners_.sockets) Accept(ports_, listener);
  if (callers_ != nullptr) Accept(gate_, callers_->listener());
  return commands_.empty() &&
         std::ranges::all_of(bridges_, [](const auto& entry) { return entry.second.delivered(); });
}

std::optional<CommandProcesses> LinkChannels::Open(const OpenExec& open) {
  Result<CommandProcesses> processes = CommandProcesses::Start(open);
  if (!processes) {
    const uint8_t code = processes.error().code == Code::kNotFound ? 127 : 126;
    link_.Send(Data{open.channel, StdStream::kStderr, {processes.error().message + "\n"}});
    link_.Send(Exited{open.channel, code});
  } else if (open.detach) {
    link_.Send(Exited{open.channel});
    return std::move(*processes);
  } else {
    commands_.try_emplace(open.channel, open.channel, std::move(*processes));
  }
  return std::nullopt;
}

void LinkChannels::Take(const Close& close) {
  if (commands_.erase(close.channel) == 0) ToBridge(close);
}

void LinkChannels::Reaped(pid_t pid, int exit_code) {
  for (auto& [channel, command] : commands_) command.Reaped(pid, exit_code);
}

}  // namespace bulkhead::supervisor
