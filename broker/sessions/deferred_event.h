#pragma once

// An AsyncEvent for code that is in the middle of a change, such as a commit, and must not have
// waiters run inside it.

#include <utility>

#include "base/time.h"
#include "broker/loop/loop.h"

namespace bulkhead::sessions {

class DeferredEvent {
 public:
  explicit DeferredEvent(Loop& loop) : timer_(loop) {}

  Task<> Wait() { co_await event_.Wait(); }

  // Wakes all that wait, on a later turn of the loop and within `delay`.
  void Notify(Duration delay = {}) {
    if (!event_.has_waiters() || (timer_.armed() && delay_ <= delay)) return;
    delay_ = delay;
    timer_.Set(delay, [this] { event_.NotifyAll(); });
  }

 private:
  AsyncEvent event_;
  Timer timer_;
  Duration delay_{};
};

}  // namespace bulkhead::sessions
