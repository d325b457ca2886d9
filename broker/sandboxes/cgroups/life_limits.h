#pragma once

// Puts one life under its `limits`, and does the blocking work of freezing and measuring it. The
// watching is in limit_watch.h.

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/sandboxes/backend/box.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/cgroups/freezer.h"
#include "broker/sandboxes/cgroups/life_cgroups.h"
#include "broker/sandboxes/volumes/disk_usage.h"

namespace bulkhead::cgroups {

// What a sandbox's outermost process is put under before it runs anything. The rest inherit it.
struct ProcessLimits {
  // Applies all but `cgroups` and `own_processes`, and raises no limit that the process has.
  void ApplyTo(pid_t warden) const;

  std::vector<std::string> cgroups;   // Folders that exist, at most one in each hierarchy.
  std::optional<uint64_t> file_size;  // A soft limit, which a program may lift.
  // Without a pids cgroup: for all that the user runs, and for this sandbox's user namespace.
  std::optional<uint64_t> user_processes;
  std::optional<uint64_t> own_processes;
  std::optional<int> oom_score;
  int nice = 0;  // Added to the broker's.
};

// The limits that a life started with, as its folder keeps them. A cgroup is on record before it is
// made, so no crash loses one.
struct LimitRecord {
  // Empty for a life that has needed none.
  static LimitRecord Of(const sandbox::LifeFolder& folder);

  // The cgroups that have a limit of the topology's, at which the life ends.
  LifeCgroups Limited() const;

  std::optional<uint64_t> memory;
  std::optional<uint32_t> processes;
  std::optional<uint64_t> disk;
  uint64_t disk_allowed = 0;  // Above `disk` for a sandbox that was started to clean up.
  LifeCgroups cgroups;
  std::optional<Freezer> freezer;
  bool frozen = false;
  std::optional<sandbox::Ending> hit;

  BH_FIELDS(memory, processes, disk, disk_allowed, cgroups, freezer, frozen, hit)
};

// Any thread may use a LifeLimits. The loop may only ask for the record, and note uploads.
class LifeLimits {
 public:
  LifeLimits(Pool& pool, sandbox::LifeFolder folder, fs::path volume, LimitRecord record);

  const fs::path& volume() const { return volume_; }

  // Makes the life's cgroups, before its warden starts.
  Result<ProcessLimits> MakeCgroups(const topologies::Agent& agent);

  Result<void> Freeze(pid_t supervisor);
  Result<void> Thaw();

  LimitRecord record() const;
  sandbox::BoxUsage Measure() const;
  sandbox::CpuActivity SampleCpu(pid_t supervisor) const;
  Result<VolumeSize> MeasureChanges(Instant since) const;
  // Artifacts are not in the volume. These two do not block, and the second starts a new count.
  void NoteUpload(uint64_t bytes) { uploaded_ += bytes; }
  uint64_t TakeUploaded() { return uploaded_.exchange(0); }
  // The memory that killing the life would free.
  uint64_t MemoryHeld() const;
  // Has the kernel kill the life's processes before any other, or again like those of other lives.
  void MarkAsLargest(bool is_largest) const;

  // Makes `ending` the life's ending, unless the life has hit a limit already.
  void NoteHit(sandbox::Ending ending);
  // Whether any limit has been hit, after asking the kernel about its own.
  bool IsHit();
  // Whether any limit has been hit, after measuring the volume too.
  bool IsHitOrFull();
  // Measures the volume, and returns how much more may be written; nothing if the limit is hit.
  std::optional<uint64_t> CheckDisk();

  // Returns `ending`, or else the limit that caused it.
  sandbox::Ending Explain(const sandbox::Ending& ending);
  // Kills what is in the life's cgroups, and removes them. No more are made afterwards.
  Result<void> Release();

 private:
  Result<uint64_t> AllowDisk(const topologies::Agent& agent, uint64_t limit);
  std::vector<pid_t> Processes() const;
  void NoteLimit(sandbox::Cause cause, const std::string& remark = "");

  // The caller of these two holds the mutex.
  Result<void> Store() const;
  Result<void> TryToFreeze(const ProcessId& supervisor, std::optional<Cgroup> cgroup);

  Pool& pool_;
  const sandbox::LifeFolder folder_;
  const fs::path volume_;

  std::atomic<uint64_t> uploaded_ = 0;

  mutable std::mutex mutex_;
  LimitRecord record_;
  bool released_ = false;
};

}  // namespace bulkhead::cgroups
