#pragma once

#include <filesystem>

#include "base/time.h"

namespace bulkhead::sessions {

// The clock of every deadline. It starts from the wall clock once in each boot, and from then on
// follows no change to that, nor counts the time for which the machine sleeps.
class SteadyClock {
 public:
  // Deadlines outlast the broker, so all brokers of one boot share their start through `file`.
  explicit SteadyClock(const std::filesystem::path& file);

  Instant Now() const;

 private:
  Instant boot_;
};

}  // namespace bulkhead::sessions
