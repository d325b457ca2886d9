#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "broker/loop/loop.h"
#include "broker/sandboxes/cgroups/confinement.h"

namespace bulkhead::cgroups {

// Tells when an agent has done nothing for a while. It samples until it is destroyed.
class IdleWatch {
 public:
  struct Options {
    Duration idle{};
    double cpus = 1;  // Its limit, of which "next to no CPU" is a share.
    std::function<void(std::function<void(Activity)>)> sample;
    std::function<bool()> is_busy;
    std::function<void()> on_idle;
  };

  IdleWatch(Loop& loop, Options options);

  void ResetIdleTime() { stirred_ = true; }

 private:
  using Clock = std::chrono::steady_clock;

  void Sample();
  void Judge(const Activity& activity);

  Options options_;
  Timer timer_;
  bool stirred_ = true;  // Since the last sample. The first has nothing to be compared with.
  double cpu_seconds_ = 0;
  Clock::time_point sampled_at_;
  Clock::time_point quiet_since_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace bulkhead::cgroups
