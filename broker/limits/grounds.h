#pragma once

#include <functional>

#include "broker/limits/controllers.h"
#include "broker/limits/lane.h"
#include "broker/loop.h"

namespace bulkhead::limits {

// What all enclosures share.
struct Grounds {
  Grounds(Loop& on, std::function<void(const Error&)> report_to, const Machine& machine)
      : loop(on), report(std::move(report_to)), controllers(machine) {}

  Loop& loop;
  std::function<void(const Error&)> report;
  Controllers controllers;
  // Apart, so that `ps` on a large volume holds up no limit.
  Lane disk_checks{loop, 2};
  Lane measurements{loop, 1};
};

}  // namespace bulkhead::limits
