#pragma once

#include <optional>

#include "broker/sandboxes/cgroups/host_watch.h"
#include "broker/sandboxes/cgroups/pool.h"

namespace bulkhead::cgroups {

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
  void MarkLargest(const std::shared_ptr<Confinement>& largest);

  Pool& pool_;
  std::optional<uint64_t> ranked_at_;  // The room at the last ranking.
  std::weak_ptr<Confinement> marked_;
};

}  // namespace bulkhead::cgroups
