#include "agentlink/supervisor/callers.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

namespace bulkhead::supervisor {
namespace {

constexpr std::chrono::milliseconds kLookInterval{200};
constexpr size_t kFewCallers = 64;

bool IsAlive(const ProcessId& process) { return IdentifyProcess(process.pid) == process; }

}  // namespace

uint32_t Callers::Identify(const Fd& client) {
  ucred peer{};
  socklen_t size = sizeof peer;
  // Some emulated kernels answer with the asker's own pid.
  if (getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.pid <= 0 ||
      peer.pid == getpid()) {
    return 0;
  }
  if (known_.size() >= prune_at_) {
    std::erase_if(known_, [](const auto& entry) { return !IsAlive(entry.second.process); });
    prune_at_ = 2 * known_.size() + kFewCallers;
  }
  const ProcessId process = IdentifyProcess(peer.pid).value_or(ProcessId{});
  Caller& caller = known_[peer.pid];
  if (caller.number == 0 || caller.process != process) {
    last_number_ = last_number_ % INT32_MAX + 1;
    caller = {last_number_, process};
  }
  return caller.number;
}

void Callers::Await(uint32_t number) {
  const auto found = std::ranges::find_if(
      known_, [number](const auto& entry) { return entry.second.number == number; });
  const ProcessId process = found == known_.end() ? ProcessId{} : found->second.process;
  awaited_[number] = {process, OpenProcess(process)};
}

void Callers::Want(Poller& poller) const {
  for (const auto& [number, awaited] : awaited_) {
    awaited.pidfd ? poller.Want(awaited.pidfd.get(), POLLIN) : poller.WakeAt(next_look_);
  }
}

std::vector<uint32_t> Callers::TakeDeparted(const Poller& poller) {
  std::vector<uint32_t> departed;
  const bool looks = Clock::now() >= next_look_;
  if (looks) next_look_ = Clock::now() + kLookInterval;
  for (const auto& [number, awaited] : awaited_) {
    // The poller's word may be about an earlier descriptor of the same number.
    pollfd ended{awaited.pidfd.get(), POLLIN, 0};
    if (awaited.pidfd ? poller.Ready(ended.fd) && poll(&ended, 1, 0) > 0
                      : looks && !IsAlive(awaited.process)) {
      departed.push_back(number);
    }
  }
  for (const uint32_t number : departed) awaited_.erase(number);
  return departed;
}

}  // namespace bulkhead::supervisor
