#pragma once

#include <stop_token>

#include "broker/control/broker.h"
#include "broker/control/pending_work.h"

namespace bulkhead::control {

// One call that takes many turns of the loop. It has the names that it has claimed until its last
// step lets go of it.
struct BackgroundTask {
  using Ref = std::shared_ptr<BackgroundTask>;

  // Why it must not go on, if so.
  Result<void> Check() const {
    if (stop.stop_requested()) return Error{Code::kCancelled, "nobody waits for it"};
    const sessions::Store& store = broker.store();
    if (store.failure()) return *store.failure();
    if (store.epoch() != epoch)
      return Error{Code::kStorage, "the store failed meanwhile; try again"};
    return {};
  }

  Broker& broker;
  Responder respond;
  std::string caller;  // The client and call, or nothing.
  uint32_t epoch = 0;
  std::stop_source stop;
  std::vector<sessions::Directory::SharedClaim> claims;
};

// Runs `work` off the loop, and gives its Result to `next` on it.
template <class Work, class Next>
void Aside(Loop& loop, Work work, Next next) {
  const auto result = std::make_shared<std::optional<decltype(work())>>();
  loop.Offload([result, work = std::move(work)] { result->emplace(work()); },
               [result, next = std::move(next)] { next(std::move(**result)); });
}

}  // namespace bulkhead::control
