#pragma once

// Keeps the lives from using up the host's memory or disk together, by finding those that are to
// blame before either runs out.

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/cgroups/life_limits.h"
#include "broker/sandboxes/cgroups/pool.h"

namespace bulkhead::cgroups {

// Looks again and again at something that all lives share, such as the disk, while there are lives.
class HostWatch {
 public:
  using Lives = std::vector<std::shared_ptr<LifeLimits>>;
  struct Report {
    Duration next{};               // Until the next look.
    std::vector<size_t> culprits;  // Indexes of the lives that are using it up.
  };
  // A look blocks, off the loop, and one call runs at a time.
  using Look = std::function<Report(const Lives&)>;
  // A life is watched for as long as its Member is held.
  struct Member {
    std::shared_ptr<LifeLimits> limits;
    std::function<void()> blamed;  // On the loop.
  };

  HostWatch(Loop& loop, Look look) : loop_(loop), look_(std::move(look)) {}

  std::shared_ptr<Member> Add(Member member);

 private:
  Task<> LookWhileThereAreLives();

  Loop& loop_;
  Look look_;
  std::vector<std::weak_ptr<Member>> members_;
  TaskGroup tasks_;
};

// How long the fastest consumer takes to use up `room`, within bounds, and long enough that looks
// which take `cost` of CPU time use under 5% of a CPU.
Duration TimeToUseUp(uint64_t room, Duration cost);

// Makes the largest life the one that pays when memory runs out.
//
// The kernel kills the largest process, and counts no tmpfs file as any process's. So once half the
// memory is gone, the processes of the largest life get the highest OOM score. And since a kill
// frees /tmp only when the whole sandbox has ended, that life is ended just before memory runs out.
class MemoryGuard {
 public:
  explicit MemoryGuard(Pool& pool) : pool_(pool) {}

  // A HostWatch::Look. A culprit has been told that it ran out of memory, and is to be killed.
  HostWatch::Report Look(const HostWatch::Lives& lives);

 private:
  struct Room {
    uint64_t in_pool = UINT64_MAX;
    uint64_t on_host = UINT64_MAX;  // Or in the cgroups that hold the broker, if that is less.
  };

  Room MeasureRoom(const HostMemory& host);
  void MarkLargest(const std::shared_ptr<LifeLimits>& largest);

  Pool& pool_;
  std::optional<uint64_t> ranked_at_;  // The room at the last ranking.
  std::weak_ptr<LifeLimits> marked_;
};

// Finds the lives that are filling the file system of $BULKHEAD_HOME, before it is full. It reads
// only the free space, and measures volumes only while that is low and falling.
class DiskGuard {
 public:
  explicit DiskGuard(fs::path home) : home_(std::move(home)) {}

  // A HostWatch::Look.
  HostWatch::Report Look(const HostWatch::Lives& lives);

 private:
  // Inodes are counted as bytes too: each is its share of the file system's size.
  struct Space {
    uint64_t free = 0;         // Bytes or inodes, whichever is less.
    uint64_t reserve = 0;      // What agents must leave.
    uint64_t inode_bytes = 0;  // Zero unless it is inodes that are short.
    std::chrono::steady_clock::time_point measured_at;
    Instant wall_time;  // To compare with the times of files.
  };

  std::optional<Space> MeasureSpace() const;
  void CountFrom(const Space& space, const HostWatch::Lives& lives);
  std::vector<uint64_t> MeasureGrowth(const HostWatch::Lives& lives, const Space& now);

  fs::path home_;
  std::optional<Space> reference_;             // From which the fall in free space is counted.
  std::map<fs::path, DiskFootprint> volumes_;  // As they were last measured.
};

// Which lives are behind a `fall` in free space, given how much each has grown. None if the host's
// own programs are.
std::vector<size_t> FindFillers(const std::vector<uint64_t>& growth, uint64_t fall);

// What the limits of all lives share.
struct SharedLimits {
  SharedLimits(Loop& on, const sandbox::Machine& machine,
               std::function<void(const std::string&)> report_to)
      : loop(on), report(std::move(report_to)), pool(machine), disk_guard(machine.home) {}

  Loop& loop;
  std::function<void(const std::string&)> report;  // Of a failure that no caller waits for.
  Pool pool;
  // Apart, so that `ps` on a large volume holds up no limit.
  WorkQueue disk_checks{loop, 2};
  WorkQueue measurements{loop, 1};

  MemoryGuard memory_guard{pool};
  DiskGuard disk_guard;
  HostWatch memory_watch{loop, [this](const auto& lives) { return memory_guard.Look(lives); }};
  HostWatch disk_watch{loop, [this](const auto& lives) { return disk_guard.Look(lives); }};
};

}  // namespace bulkhead::cgroups
