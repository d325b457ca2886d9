#include "broker/sandboxes/imports/job.h"

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::imports {

void ImportMeter::Begin(std::string stage) {
  stage_ = std::move(stage);
  done_ = 0;
  Report(stage_);
}

Result<void> ImportMeter::Charge(uint64_t entries, uint64_t bytes) {
  BH_TRY(Afford(entries, bytes));
  entries_ += entries;
  size_ += bytes;
  return Advance();
}

Result<void> ImportMeter::Afford(uint64_t entries, uint64_t bytes) const {
  if (entries > job_.max_entries - entries_) {
    return Fail(Code::kTooLarge, "it has more than {} files and folders", job_.max_entries);
  }
  if (bytes > job_.max_size - size_) {
    return Fail(Code::kTooLarge, "it holds more than {}", FormatSize(job_.max_size));
  }
  return {};
}

Result<void> ImportMeter::Advance(uint64_t bytes) {
  if (job_.stop.stop_requested()) return Fail(Code::kCancelled, "it was cancelled");
  done_ += bytes;
  if (done_ > 0 && Clock::now() - reported_ >= std::chrono::seconds(1)) {
    Report(Format("{}: {}", stage_, FormatSize(done_)));
  }
  return {};
}

void ImportMeter::Report(const std::string& line) {
  reported_ = Clock::now();
  if (job_.progress) job_.progress(Printable(line));
}

}  // namespace bulkhead::imports
