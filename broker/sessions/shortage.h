#pragma once

// Finds out whether a failure is due to something that the host is short of for now. Each answer
// names the thing: "free processes", for example, or descriptors, memory or disk space.

#include <chrono>
#include <optional>
#include <string>

#include "base/path.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/ending.h"

namespace bulkhead::sessions {

class Shortages {
 public:
  Shortages(fs::path home, const sandbox::Backend& sandboxes)
      : home_(std::move(home)), sandboxes_(sandboxes) {}

  // For a life whose agent never started.
  std::optional<std::string> BehindFailedStart(const sandbox::Ending& ending);
  // For a program that failed. What it printed is the agent's word, so the broker tries to start
  // some threads itself, and looks at what all sandboxes together have left.
  std::optional<std::string> BehindFailedProgram();

 private:
  using Clock = std::chrono::steady_clock;

  fs::path home_;
  const sandbox::Backend& sandboxes_;
  Clock::time_point short_until_;  // Of processes.
  Clock::time_point next_probe_;
};

}  // namespace bulkhead::sessions
