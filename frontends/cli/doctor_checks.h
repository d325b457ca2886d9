#pragma once

#include <string_view>
#include <vector>

#include "frontends/cli/doctor_broker.h"

namespace bulkhead::cli {

struct DoctorCheck {
  enum class Part {
    kSandbox,    // Whether there is a default sandbox at all. It is the first.
    kIsolation,  // Without it, the default sandbox is unfit for use.
    kFeature,    // Needs the default sandbox, which does without it.
    kApart,
  };

  std::string_view name;
  Part part;
  std::string_view claim;  // What holds if it passes.
  // The error says what happened, and how to fix it.
  Result<void> (*run)(ScratchBroker& clinic);
  // In place of the last two, for a check whose claim depends on the machine.
  Result<std::string> (*tell)(ScratchBroker& clinic) = nullptr;
};

std::vector<DoctorCheck> DoctorChecks();

}  // namespace bulkhead::cli
