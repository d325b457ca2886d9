#pragma once

#include <functional>
#include <memory>

#include "broker/sandboxes/cgroups/confinement.h"
#include "broker/sandboxes/cgroups/shared_limits.h"

namespace bulkhead::cgroups {

// How long to leave a volume alone, given the room left in it, the time since that last changed,
// and what measuring it took.
Duration DiskCheckInterval(uint64_t room, Duration unchanged_for, Duration cost);

// Measures a life's volume again and again, until it is over its limit or this is destroyed.
class DiskWatch {
 public:
  DiskWatch(SharedLimits& grounds, std::shared_ptr<Confinement> confinement,
            std::function<void()> hit);

 private:
  void Check();

  SharedLimits& grounds_;
  std::shared_ptr<Confinement> confinement_;
  std::function<void()> hit_;
  uint64_t room_ = 0;
  Duration unchanged_for_{};
  Timer timer_{grounds_.loop};
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace bulkhead::cgroups
