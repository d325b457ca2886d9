#pragma once

#include <functional>
#include <memory>

#include "broker/sandboxes/cgroups/confinement.h"
#include "broker/sandboxes/cgroups/work_queue.h"

namespace bulkhead::cgroups {

// Finds out on demand whether a life has hit a limit. An agent can cause any number of questions,
// so those that come during one look share the next. They are answered even if this is destroyed.
class LimitCheck {
 public:
  LimitCheck(const WorkQueue& lane, std::shared_ptr<Confinement> confinement);

  void Ask(std::function<void(bool)> done);

 private:
  struct State;

  static void Look(const std::shared_ptr<State>& state);

  std::shared_ptr<State> state_;
};

}  // namespace bulkhead::cgroups
