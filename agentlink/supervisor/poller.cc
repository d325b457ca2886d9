#include "agentlink/supervisor/poller.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "base/time.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

void Poller::Wait() {
  int64_t timeout = -1;
  if (wake_) {
    timeout =
        std::clamp<int64_t>(std::chrono::ceil<Duration>(*wake_ - Clock::now()).count(), 0, INT_MAX);
  }
  poll(wanted_.data(), wanted_.size(), static_cast<int>(timeout));
  for (const pollfd& polled : wanted_) {
    if (polled.revents != 0) ready_.insert(polled.fd);
  }
}

std::string ReadSome(Fd& pipe, size_t limit) {
  if (!pipe || limit == 0) return {};
  std::array<char, kPiece> piece;
  const ssize_t count = read(pipe.get(), piece.data(), std::min(limit, piece.size()));
  if (count > 0) return {piece.data(), static_cast<size_t>(count)};
  if (count == 0 || errno != EAGAIN) pipe.Reset();
  return {};
}

size_t BytesWaiting(const Fd& pipe) {
  int count = 0;
  return pipe && ioctl(pipe.get(), FIONREAD, &count) == 0 ? count : 0;
}

bool HungUp(const Fd& pipe) {
  pollfd polled{pipe.get(), 0, 0};
  return poll(&polled, 1, 0) > 0;
}

}  // namespace bulkhead::supervisor
