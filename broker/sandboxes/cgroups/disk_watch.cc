#include "broker/sandboxes/cgroups/disk_watch.h"

#include <algorithm>

#include "base/units.h"

namespace bulkhead::cgroups {
namespace {

using std::chrono::seconds;

constexpr uint64_t kFastestWriting = 2 * kMiB;  // In a millisecond.
constexpr Duration kShortest(100);
constexpr Duration kLongestWhenQuiet = seconds(1);
constexpr Duration kLongest = seconds(30);
constexpr int kRestPerWork = 20;

struct DiskMeasurement {
  std::optional<uint64_t> room;
  Duration cost{};
};

}  // namespace

Duration DiskCheckInterval(uint64_t room, Duration unchanged_for, Duration cost) {
  const Duration to_fill(std::min<uint64_t>(room / kFastestWriting, kLongest.count()));
  return std::max(
      {to_fill, std::clamp(unchanged_for / 4, kShortest, kLongestWhenQuiet), kRestPerWork * cost});
}

DiskWatch::DiskWatch(SharedLimits& grounds, std::shared_ptr<Confinement> confinement,
                     std::function<void()> hit)
    : grounds_(grounds), confinement_(std::move(confinement)), hit_(std::move(hit)) {
  timer_.Set(kShortest, [this] { Check(); });
}

void DiskWatch::Check() {
  grounds_.disk_checks.Add(
      [confinement = confinement_] {
        const Duration start = ThreadTime();
        return DiskMeasurement{confinement->CheckDisk(), ThreadTime() - start};
      },
      [this, alive = std::weak_ptr(alive_)](DiskMeasurement finding) {
        if (alive.expired()) return;
        if (!finding.room) return std::exchange(hit_, nullptr)();
        if (std::exchange(room_, *finding.room) != *finding.room) unchanged_for_ = {};
        const Duration interval = DiskCheckInterval(room_, unchanged_for_, finding.cost);
        unchanged_for_ += interval;
        timer_.Set(interval, [this] { Check(); });
      });
}

}  // namespace bulkhead::cgroups
