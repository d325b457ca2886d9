#pragma once

// How the supervisor's one thread waits for descriptors, and reads pipes without blocking.

#include <poll.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/fd.h"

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

// Reads up to `limit` bytes, and at most kPiece, from a non-blocking pipe. Closes the pipe at its
// end.
std::string ReadSome(Fd& pipe, size_t limit);

// How many bytes are waiting.
size_t BytesWaiting(const Fd& pipe);

// Whether nothing has the other end open. Writing to a terminal does not tell.
bool HungUp(const Fd& pipe);

}  // namespace bulkhead::supervisor
