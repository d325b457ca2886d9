#include "broker/sandboxes/cgroups/idle_watch.h"

#include <algorithm>
#include <cmath>

namespace bulkhead::cgroups {
namespace {

// Of one CPU, between two samples. It leaves room for a runtime's timers and collector.
constexpr double kIdleShare = 0.01;
constexpr int kSamplesPerIdle = 4;
constexpr Duration kShortestStep(50);
constexpr Duration kLongestStep = std::chrono::seconds(5);

}  // namespace

IdleWatch::IdleWatch(Loop& loop, Options options) : options_(std::move(options)), timer_(loop) {
  Sample();
}

void IdleWatch::Sample() {
  options_.sample([this, alive = std::weak_ptr(alive_)](Activity activity) {
    if (!alive.expired()) Judge(activity);
  });
}

void IdleWatch::Judge(const Activity& activity) {
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double> step = now - std::exchange(sampled_at_, now);
  // Without a cgroup the sum falls when a process ends unreaped, which is activity too.
  const double used = std::abs(activity.cpu_seconds - cpu_seconds_);
  cpu_seconds_ = activity.cpu_seconds;
  const bool computed = used > step.count() * kIdleShare * std::min(options_.cpus, 1.0);
  // Being busy now spoils the next step too, or the quiet would count from before the work ended.
  const bool is_busy = options_.is_busy();
  if (std::exchange(stirred_, is_busy) || is_busy || computed) quiet_since_ = now;

  timer_.Set(std::clamp(options_.idle / kSamplesPerIdle, kShortestStep, kLongestStep),
             [this] { Sample(); });
  const auto quiet_for = std::chrono::duration_cast<Duration>(now - quiet_since_);
  if (quiet_since_ == now || quiet_for < options_.idle || activity.working) return;
  quiet_since_ = now;
  const std::function<void()> on_idle = options_.on_idle;  // It may destroy this.
  on_idle();
}

}  // namespace bulkhead::cgroups
