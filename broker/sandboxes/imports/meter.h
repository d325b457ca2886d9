#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "base/result.h"
#include "broker/sandboxes/imports/job.h"

namespace bulkhead::imports {

// Keeps an import within its job's bounds, notices when it is cancelled, and reports on it.
class ImportMeter {
 public:
  explicit ImportMeter(const ImportJob& job) : job_(job) {}

  const ImportJob& job() const { return job_; }

  void Begin(std::string stage);

  // Counts what is about to be written.
  Result<void> Charge(uint64_t entries, uint64_t bytes);
  // Fails if that much more could not be written.
  Result<void> Afford(uint64_t entries, uint64_t bytes) const;

  // To be called often, with the bytes that the stage has dealt with since.
  Result<void> Advance(uint64_t bytes = 0);

 private:
  using Clock = std::chrono::steady_clock;

  void Report(const std::string& line);

  const ImportJob& job_;
  uint64_t entries_ = 0;
  uint64_t size_ = 0;
  std::string stage_;
  uint64_t done_ = 0;
  Clock::time_point reported_;
};

}  // namespace bulkhead::imports
