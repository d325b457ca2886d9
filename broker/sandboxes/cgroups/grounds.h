#pragma once

#include <functional>

#include "broker/loop/loop.h"
#include "broker/sandboxes/cgroups/disk_guard.h"
#include "broker/sandboxes/cgroups/lane.h"
#include "broker/sandboxes/cgroups/memory_guard.h"
#include "broker/sandboxes/cgroups/pool.h"

namespace bulkhead::cgroups {

// What all enclosures share.
struct Grounds {
  Grounds(Loop& on, std::function<void(const Error&)> report_to, const Machine& machine)
      : loop(on), report(std::move(report_to)), pool(machine), disk_guard(machine.home) {}

  Loop& loop;
  std::function<void(const Error&)> report;
  Pool pool;
  // Apart, so that `ps` on a large volume holds up no limit.
  Lane disk_checks{loop, 2};
  Lane measurements{loop, 1};

  MemoryGuard memory_guard{pool};
  DiskGuard disk_guard;
  HostWatch host_memory{loop, [this](const auto& lives) { return memory_guard.Look(lives); }};
  HostWatch host_disk{loop, [this](const auto& lives) { return disk_guard.Look(lives); }};
};

}  // namespace bulkhead::cgroups
