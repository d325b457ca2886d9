#include "broker/sandboxes/cgroups/disk_guard.h"

#include <sys/statvfs.h>

#include <algorithm>
#include <numeric>

#include "base/units.h"

namespace bulkhead::cgroups {
namespace {

using Seconds = std::chrono::duration<double>;

// Volumes are first measured this long before the reserve is reached, to learn how long that takes.
constexpr Seconds kWarningTime(10);
// The clock of file times lags by up to a tick.
constexpr Duration kFileTimeGrain(10);

uint64_t Excess(uint64_t amount, uint64_t over) { return amount - std::min(amount, over); }

}  // namespace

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
  std::map<std::filesystem::path, DiskFootprint> measured;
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
