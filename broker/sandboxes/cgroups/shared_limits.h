#pragma once

#include <functional>

#include "broker/loop/loop.h"
#include "broker/sandboxes/cgroups/disk_guard.h"
#include "broker/sandboxes/cgroups/memory_guard.h"
#include "broker/sandboxes/cgroups/pool.h"
#include "broker/sandboxes/cgroups/work_queue.h"

namespace bulkhead::cgroups {

// What all enclosures share.
struct SharedLimits {
  SharedLimits(Loop& on, std::function<void(const Error&)> report_to, const Machine& machine)
      : loop(on), report(std::move(report_to)), pool(machine), disk_guard(machine.home) {}

  Loop& loop;
  std::function<void(const Error&)> report;
  Pool pool;
  // Apart, so that `ps` on a large volume holds up no limit.
  WorkQueue disk_checks{loop, 2};
  WorkQueue measurements{loop, 1};

  MemoryGuard memory_guard{pool};
  DiskGuard disk_guard;
  HostWatch host_memory{loop, [this](const auto& lives) { return memory_guard.Look(lives); }};
  HostWatch host_disk{loop, [this](const auto& lives) { return disk_guard.Look(lives); }};
};

}  // namespace bulkhead::cgroups
