#include "agentlink/supervisor/poller.h"

#include <algorithm>
#include <climits>

#include "base/time.h"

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

}  // namespace bulkhead::supervisor
