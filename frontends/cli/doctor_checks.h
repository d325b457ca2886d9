#pragma once

// The checks that `bulkhead doctor` runs. Each tries one feature of the sandbox for real.

#include <string_view>
#include <vector>

#include "frontends/cli/doctor_broker.h"

namespace bulkhead::cli {

struct DoctorCheck {
  enum class Part {
    kSandbox,      // Whether there is a default sandbox at all. It is the first.
    kIsolation,    // The default sandbox is unfit for use if this fails.
    kFeature,      // It needs the default sandbox, but the sandbox is usable without it.
    kIndependent,  // It does not need the default sandbox.
  };

  std::string_view name;
  Part part;
  std::string_view claim;  // What holds if it passes.
  // The error says what happened, and how to fix it.
  Result<void> (*run)(ScratchBroker& broker);
  // Replaces `claim` and `run`, for a check whose claim depends on the machine.
  Result<std::string> (*run_for_claim)(ScratchBroker& broker) = nullptr;
};

std::vector<DoctorCheck> DoctorChecks();

}  // namespace bulkhead::cli
