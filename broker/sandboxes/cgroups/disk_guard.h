#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>

#include "broker/sandboxes/cgroups/host_watch.h"

namespace bulkhead::cgroups {

// Finds the lives that are filling the file system of $BULKHEAD_HOME, before it is full. It reads
// only the free space, and measures volumes only while that is low and falling.
class DiskGuard {
 public:
  explicit DiskGuard(std::filesystem::path home) : home_(std::move(home)) {}

  // A HostWatch::Look.
  HostWatch::Report Look(const HostWatch::Lives& lives);

 private:
  // Inodes are counted as bytes too: each is its share of the file system's size.
  struct Space {
    uint64_t free = 0;         // The less of the two.
    uint64_t reserve = 0;      // What agents must leave.
    uint64_t inode_bytes = 0;  // Zero unless it is inodes that are short.
    std::chrono::steady_clock::time_point measured_at;
    Instant wall_time;  // To compare with the times of files.
  };

  std::optional<Space> MeasureSpace() const;
  void CountFrom(const Space& space, const HostWatch::Lives& lives);
  std::vector<uint64_t> MeasureGrowth(const HostWatch::Lives& lives, const Space& now);

  std::filesystem::path home_;
  std::optional<Space> reference_;  // From which the fall in free space is counted.
  std::map<std::filesystem::path, DiskFootprint> volumes_;  // As they were last measured.
};

// Which lives are behind a `fall` in free space, given how much each has grown. None if the host's
// own programs are.
std::vector<size_t> FindFillers(const std::vector<uint64_t>& growth, uint64_t fall);

}  // namespace bulkhead::cgroups
