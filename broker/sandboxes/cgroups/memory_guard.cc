#include "broker/sandboxes/cgroups/memory_guard.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "base/units.h"

namespace bulkhead::cgroups {
namespace {

uint64_t MemoryLeftIn(const Cgroup& cgroup, uint64_t machine) {
  const uint64_t limit = MemoryLimitOf(cgroup).value_or(UINT64_MAX);
  if (limit >= machine) return UINT64_MAX;
  return limit - std::min(limit, MemoryHeldIn(cgroup).value_or(0));
}

}  // namespace

MemoryGuard::Room MemoryGuard::MeasureRoom(const HostMemory& host) {
  const Capacity& capacity = pool_.Prepare();
  const uint64_t machine = host.total;
  Room room{.on_host = *host.available};
  if (const Result<Cgroup> pool = pool_.For("memory", Need::kDefault)) {
    // The pool does not exist until the first life has its cgroups.
    const uint64_t limit = capacity.shared_memory();
    room.in_pool = limit - std::min(limit, MemoryHeldIn(*pool).value_or(0));
  }
  if (capacity.memory == machine) return room;
  for (const Cgroup& cgroup : pool_.controllers().hierarchies().OwnAndAbove("memory")) {
    room.on_host = std::min(room.on_host, MemoryLeftIn(cgroup, machine));
  }
  return room;
}

void MemoryGuard::MarkLargest(const std::shared_ptr<Confinement>& largest) {
  const std::shared_ptr<Confinement> before = std::exchange(marked_, largest).lock();
  if (before && before != largest) before->MarkAsLargest(false);
  if (largest) largest->MarkAsLargest(true);
}

HostWatch::Report MemoryGuard::Look(const HostWatch::Lives& lives) {
  const uint64_t capacity = pool_.Prepare().memory;
  const uint64_t margin = std::min(std::clamp(capacity / 16, 64 * kMiB, 512 * kMiB), capacity / 8);
  const HostMemory host = MeasureHostMemory();
  if (!host.available) return {std::chrono::seconds(1)};
  const Room room = MeasureRoom(host);
  const uint64_t least = std::min(room.in_pool, room.on_host);
  HostWatch::Report report{TimeToUseUp(least - std::min(least, margin), {})};
  if (least > capacity / 2) {
    MarkLargest(nullptr);
    ranked_at_.reset();
    return report;
  }
  const bool is_short = least + host.free_swap < margin;
  // An idle machine is not ranked again, however little room it has.
  const uint64_t change =
      ranked_at_ ? std::max(least, *ranked_at_) - std::min(least, *ranked_at_) : UINT64_MAX;
  if (change < (is_short ? margin / 64 : margin / 4)) {
    if (least < margin) report.next = Duration(50);
    return report;
  }
  ranked_at_ = least;

  const Duration start = ThreadTime();
  std::vector<uint64_t> sizes;
  sizes.reserve(lives.size());
  for (const auto& life : lives) sizes.push_back(life->MemoryHeld());
  const auto largest = static_cast<size_t>(std::ranges::max_element(sizes) - sizes.begin());
  MarkLargest(lives[largest]);
  report.next = TimeToUseUp(least - std::min(least, margin), ThreadTime() - start);

  // When the host's own programs have taken the memory, ending a small agent would not help.
  const uint64_t together = std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
  const bool agents_took_it =
      room.in_pool == least || sizes[largest] >= capacity / 8 || together >= capacity / 2;
  const bool one_is_ending =
      std::ranges::any_of(lives, [](const auto& life) { return life->record().hit.has_value(); });
  if (!is_short || !agents_took_it || one_is_ending) return report;
  lives[largest]->NoteHit({sandbox::Cause::kMemory, 0,
                           Format("the host had little left, and this agent was the largest, with "
                                  "{} in its processes, /tmp and /dev/shm",
                                  FormatSize(sizes[largest]))});
  report.culprits = {largest};
  return report;
}

}  // namespace bulkhead::cgroups
