#pragma once

// The agent's socket in a remote box, and the processes that have connected to it. The broker
// cannot see those processes, so it asks the supervisor to say when one that holds a message ends.

#include <cstdint>
#include <map>
#include <vector>

#include "agentlink/supervisor/poller.h"
#include "base/fd.h"
#include "base/process.h"

namespace bulkhead::supervisor {

class Callers {
 public:
  explicit Callers(Fd listener) : listener_(std::move(listener)) {}

  const Fd& listener() const { return listener_; }
  // Returns a number for the process at the other end, or 0 if the kernel does not tell.
  uint32_t Identify(const Fd& client);

  void Await(uint32_t number);
  void Want(Poller& poller) const;
  // Returns the awaited processes that have ended.
  std::vector<uint32_t> TakeDeparted(const Poller& poller);

 private:
  struct Caller {
    uint32_t number = 0;
    ProcessId process;
  };
  struct Awaited {
    ProcessId process;
    Fd pidfd;  // Without a pidfd, the process is polled.
  };

  Fd listener_;
  std::map<int32_t, Caller> known_;  // By pid.
  size_t prune_at_ = 0;
  uint32_t last_number_ = 0;
  std::map<uint32_t, Awaited> awaited_;
  Clock::time_point next_look_;
};

}  // namespace bulkhead::supervisor
