#pragma once

// The clock of every deadline. It starts from the wall clock once in each boot. From then on it
// follows no change to the wall clock, and does not count the time for which the machine sleeps.

#include "base/path.h"
#include "base/time.h"

namespace bulkhead::sessions {

class SteadyClock {
 public:
  // Deadlines outlast the broker, so all brokers of one boot share their start through `file`.
  explicit SteadyClock(const fs::path& file);

  Instant Now() const;

 private:
  Instant boot_;
};

}  // namespace bulkhead::sessions
