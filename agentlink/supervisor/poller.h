#pragma once

#include <poll.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

namespace bulkhead::supervisor {

using Clock = std::chrono::steady_clock;

// One turn's wait: each part says what it wants, and asks afterwards what is ready.
class Poller {
 public:
  void Want(int fd, int16_t events) { wanted_.push_back({fd, events, 0}); }
  void WakeAt(Clock::time_point time) { wake_ = std::min(time, wake_.value_or(time)); }

  void Wait();
  bool Ready(int fd) const { return ready_.contains(fd); }

 private:
  std::vector<pollfd> wanted_;
  std::optional<Clock::time_point> wake_;
  std::unordered_set<int> ready_;
};

}  // namespace bulkhead::supervisor
