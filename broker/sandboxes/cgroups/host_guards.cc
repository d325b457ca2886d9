#include "broker/sandboxes/cgroups/host_guards.h"

#include <sys/statvfs.h>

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

using Seconds = std::chrono::duration<double>;

// Volumes are first measured this long before the reserve is reached, to learn how long that takes.
constexpr Seconds kWarningTime(10);
// The clock of file times lags by up to a tick.
constexpr Duration kFileTimeGrain(10);

uint64_t Excess(uint64_t amount, uint64_t over) { return amount - std::min(amount, over); }

}  // namespace

std::shared_ptr<HostWatch::Member> HostWatch::Add(Member member) {
  auto added = std::make_shared<Member>(std::move(member));
  members_.push_back(added);
  if (tasks_.empty()) tasks_.Spawn(LookWhileThereAreLives());
  return added;
}

Task<> HostWatch::LookWhileThereAreLives() {
  while (!members_.empty()) {
    Lives lives;
    lives.reserve(members_.size());
    for (const auto& member : members_) lives.push_back(member.lock()->limits);
    auto look = [look = look_, lives = std::move(lives)] { return look(lives); };
    const Report report = co_await loop_.Offload(std::move(look));
    // Members have only been added since, so the indexes still hold.
    for (const size_t culprit : report.culprits) {
      if (const auto member = members_[culprit].lock()) member->blamed();
    }
    co_await loop_.Sleep(report.next);
    std::erase_if(members_, [](const std::weak_ptr<Member>& member) { return member.expired(); });
  }
}

Duration TimeToUseUp(uint64_t room, Duration cost) {
  constexpr uint64_t kFastestUse = 4 * kMiB;  // In a millisecond.
  constexpr uint64_t kSoonest = 20;
  constexpr uint64_t kLatest = 30'000;
  return std::max(Duration(std::clamp(room / kFastestUse, kSoonest, kLatest)), 20 * cost);
}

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

void MemoryGuard::MarkLargest(const std::shared_ptr<LifeLimits>& largest) {
  const std::shared_ptr<LifeLimits> before = std::exchange(marked_, largest).lock();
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

std::optional<DiskGuard::Space> DiskGuard::MeasureSpace() const {
  struct statvfs system {};
  if (statvfs(home_.c_str(), &system) != 0 || system.f_blocks == 0) return std::nullopt;
  const uint64_t size = system.f_blocks * system.f_frsize;
  Space space{.free = system.f_bavail * system.f_frsize,
              .reserve = std::min(std::clamp(size / 20, 256 * kMiB, kGiB), size / 4),
              .measured_at = std::chrono::steady_clock::now(),
              .wall_time = Now()};
  const uint64_t inode_bytes = system.f_files == 0 ? 0 : size / system.f_files;
  if (inode_bytes > 0 && system.f_favail * inode_bytes < space.free) {
    space.free = system.f_favail * inode_bytes;
    space.inode_bytes = inode_bytes;
  }
  return space;
}

void DiskGuard::CountFrom(const Space& space, const HostWatch::Lives& lives) {
  reference_ = space;
  for (const auto& life : lives) life->TakeUploaded();
}

// A volume that has not been measured before has grown by its new files. What it has added to old
// files is known the next time.
std::vector<uint64_t> DiskGuard::MeasureGrowth(const HostWatch::Lives& lives, const Space& now) {
  std::vector<uint64_t> growth;
  std::map<fs::path, DiskFootprint> measured;
  for (const auto& life : lives) {
    const Result<VolumeSize> size = life->MeasureChanges(reference_->wall_time - kFileTimeGrain);
    if (!size) {
      growth.push_back(Excess(reference_->free, now.free));  // Or nesting could hide a filler.
      continue;
    }
    DiskFootprint added = size->created;
    if (const auto before = volumes_.find(life->volume()); before != volumes_.end()) {
      added = {Excess(size->all.bytes, before->second.bytes),
               Excess(size->all.files, before->second.files)};
    }
    growth.push_back(std::max(added.bytes + life->TakeUploaded(), added.files * now.inode_bytes));
    measured[life->volume()] = size->all;
  }
  volumes_ = std::move(measured);
  return growth;
}

HostWatch::Report DiskGuard::Look(const HostWatch::Lives& lives) {
  const std::optional<Space> space = MeasureSpace();
  if (!space) return {TimeToUseUp(UINT64_MAX, {})};
  if (!reference_ || space->free > reference_->free) CountFrom(*space, lives);
  const uint64_t room = Excess(space->free, space->reserve);
  const uint64_t fall = reference_->free - space->free;
  const Seconds elapsed = space->measured_at - reference_->measured_at;
  const auto used_in = [&](Seconds time) {
    return static_cast<double>(fall) * (time / std::max<Seconds>(elapsed, Duration(1)));
  };
  // Within the reserve, it is the rest of the disk that a writer must not use up unseen.
  HostWatch::Report report{TimeToUseUp(std::max(room, space->free / 2), {})};
  if (room > space->reserve && static_cast<double>(room) > used_in(kWarningTime)) {
    CountFrom(*space, lives);
    volumes_.clear();  // What is written while there is room is not held against anyone.
    return report;
  }
  const uint64_t step = std::max({room / 4, std::min(space->reserve / 8, space->free / 4), kMiB});
  if (fall < step) return report;

  const std::vector<uint64_t> growth = MeasureGrowth(lives, *space);
  reference_ = MeasureSpace().value_or(*space);
  const Seconds took = reference_->measured_at - space->measured_at;
  const uint64_t room_left = Excess(reference_->free, space->reserve);
  // The next measurement would take as long, and may come too late.
  if (static_cast<double>(room_left) <= used_in(2 * took)) {
    report.culprits = FindFillers(growth, fall);
  }
  report.next = TimeToUseUp(room_left, {});
  return report;
}

std::vector<size_t> FindFillers(const std::vector<uint64_t>& growth, uint64_t fall) {
  std::vector<size_t> fillers;
  const uint64_t together = std::accumulate(growth.begin(), growth.end(), uint64_t{0});
  if (together == 0 || together < fall / 4) return fillers;
  const uint64_t most = std::ranges::max(growth);
  for (size_t life = 0; life < growth.size(); ++life) {
    if (growth[life] > most / 2) fillers.push_back(life);
  }
  return fillers;
}

}  // namespace bulkhead::cgroups
