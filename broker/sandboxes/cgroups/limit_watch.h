#pragma once

// Where a running life's limits are checked. The kernel enforces `memory`, `processes` and `cpus`,
// and a LimitWatch notices when it has. `disk` it checks itself, by measuring the volume.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "broker/loop/loop.h"
#include "broker/sandboxes/cgroups/host_guards.h"
#include "broker/sandboxes/cgroups/life_limits.h"

namespace bulkhead::cgroups {

// How long to leave a volume alone, given the room left in it, the time since that last changed,
// and what measuring it took.
Duration DiskCheckInterval(uint64_t room, Duration unchanged_for, Duration cost);

// It lives on the loop, and runs the blocking work of a LifeLimits off it.
class LimitWatch {
 public:
  // These never run inside a call, or after Conclude.
  struct Alerts {
    // At most once: a limit was hit, or the host's memory is running out and this life is the
    // largest. The life is to be killed.
    std::function<void()> hit;
    // The life is filling the host's disk. Without this, `hit` comes instead.
    std::function<void()> fills_disk;
  };

  LimitWatch(SharedLimits& host, std::shared_ptr<LifeLimits> limits, Alerts alerts);
  ~LimitWatch();

  // Runs blocking work on this life's limits, in the order of the calls.
  template <class Work>
  auto Offload(Work work) const {
    return queue_.Offload([limits = limits_, work] { return work(*limits); });
  }

  bool can_be_hit() const { return has_kernel_limit_ || has_disk_limit_; }
  bool is_hit() const { return is_hit_; }

  // Once the agent runs.
  void WatchKernel();
  // A frozen life writes nothing, so its volume need not be measured.
  void WatchDisk(bool wanted);
  // Looks now whether a limit has been hit. If so, `hit` has come by the time of the answer.
  Promise<bool> Check();

  // Once the sandbox has gone. Gives back the life's cgroups, and gives `ending`, or else the limit
  // that was its real cause.
  Task<sandbox::Ending> Conclude(sandbox::Ending ending);

 private:
  Task<> ListenToKernel();
  Task<> MeasureDiskRepeatedly();
  Task<> AnswerChecks();
  Task<> BlameForDisk();
  void ReportHit();
  void StopWatching();

  SharedLimits& host_;
  const std::shared_ptr<LifeLimits> limits_;
  const Alerts alerts_;
  const bool has_kernel_limit_;
  const bool has_disk_limit_;
  bool is_watching_ = true;
  bool is_hit_ = false;
  WorkQueue queue_{host_.loop, 1};
  std::shared_ptr<HostWatch::Member> memory_member_;
  std::shared_ptr<HostWatch::Member> disk_member_;
  std::vector<Promise<bool>> checks_;  // Not yet answered.
  TaskGroup watches_;
  TaskGroup disk_watch_;
  TaskGroup checking_;
};

}  // namespace bulkhead::cgroups
