#include "agentlink/supervisor/channels.h"

namespace bulkhead::supervisor {

std::optional<CommandProcesses> LinkChannels::Open(const OpenExec& open) {
  Result<CommandProcesses> family = CommandProcesses::Start(open);
  if (!family) {
    const uint8_t code = family.error().code == Code::kNotFound ? 127 : 126;
    link_.Send(Data{open.channel, StdStream::kStderr, {family.error().message + "\n"}});
    link_.Send(Exited{open.channel, code});
  } else if (open.detach) {
    link_.Send(Exited{open.channel});
    return std::move(*family);
  } else {
    commands_.try_emplace(open.channel, open.channel, std::move(*family));
  }
  return std::nullopt;
}

void LinkChannels::Take(const Close& close) {
  if (commands_.erase(close.channel) == 0) connections_.Take(close);
}

void LinkChannels::Reaped(pid_t pid, int exit_code) {
  for (auto& [channel, command] : commands_) command.Reaped(pid, exit_code);
}

void LinkChannels::Want(Poller& poller, bool room) const {
  for (const auto& [channel, command] : commands_) command.Want(poller, room);
  connections_.Want(poller, room);
}

void LinkChannels::Pump(const Poller& poller, bool room) {
  connections_.Pump(poller, room);
  for (auto entry = commands_.begin(); entry != commands_.end();) {
    entry = entry->second.Pump(link_, room) ? std::next(entry) : commands_.erase(entry);
  }
}

}  // namespace bulkhead::supervisor
