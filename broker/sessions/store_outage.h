#pragma once

// What the broker does while its store cannot be written, as on a full disk: it unloads every
// session, tries to open the store again, and meanwhile refuses some calls and lets the rest wait.

#include <functional>

#include "base/time.h"
#include "broker/loop/loop.h"
#include "broker/sessions/store.h"
#include "protocol/wire/calls.h"

namespace bulkhead::sessions {

class StoreOutage {
 public:
  // `unload` is called before the store is closed, and `load` each time that it has opened again.
  StoreOutage(Loop& loop, Store& store, std::function<void(const Error&)> unload,
              std::function<Result<void>()> load)
      : store_(store), unload_(std::move(unload)), load_(std::move(load)), retry_timer_(loop) {}

  // Call when the store has failed.
  void Begin();
  // For a shutdown: the store is not opened any more, but for one `last_try` now.
  void GiveUp(bool last_try);

  // Whether a call of the agents' wire waits for the store. If not, it is refused at once.
  static bool Postpones(const wire::AgentCall& command);
  // Returns when an outage has ended, with the sessions loaded again.
  Task<> AwaitEnd() { co_await ended_.Wait(); }

 private:
  void TryToRecover();

  Store& store_;
  std::function<void(const Error&)> unload_;
  std::function<Result<void>()> load_;
  bool has_given_up_ = false;
  Timer retry_timer_;
  AsyncEvent ended_;
};

}  // namespace bulkhead::sessions
