#pragma once

// What every import is given, and the meter that holds it to those bounds. An import blocks, and
// may run on any thread.

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

#include "base/format.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::imports {

struct ImportJob {
  // An empty folder, made if it is missing, that nobody else can reach meanwhile. After a failure
  // the caller removes what is in it.
  fs::path into;
  // Who owns `into` and all that is put there. Only root can name another user than itself.
  uid_t uid = 0;
  gid_t gid = 0;
  fs::path home;  // $BULKHEAD_HOME, which is left out of any folder that is copied.

  uint64_t max_size = 32 * kGiB;  // Of all the files that are written.
  uint64_t max_entries = 4'000'000;

  std::stop_token stop;  // A request soon ends the import with kCancelled.
  // Told a printable line at each stage and about once a second, on the import's thread. May be
  // empty.
  std::function<void(const std::string& line)> progress;
};

// Keeps an import within its job's bounds, notices when it is cancelled, and reports on it.
class ImportMeter {
 public:
  explicit ImportMeter(const ImportJob& job) : job_(job) {}

  const ImportJob& job() const { return job_; }

  void Begin(std::string stage) {
    stage_ = std::move(stage);
    done_ = 0;
    Report(stage_);
  }

  // Counts what is about to be written.
  Result<void> Charge(uint64_t entries, uint64_t bytes) {
    BH_TRY(Afford(entries, bytes));
    entries_ += entries;
    size_ += bytes;
    return Advance();
  }

  // Fails if that much more could not be written.
  Result<void> Afford(uint64_t entries, uint64_t bytes) const {
    if (entries > job_.max_entries - entries_) {
      return Fail(Code::kTooLarge, "it has more than {} files and folders", job_.max_entries);
    }
    if (bytes > job_.max_size - size_) {
      return Fail(Code::kTooLarge, "it holds more than {}", FormatSize(job_.max_size));
    }
    return {};
  }

  // To be called often, with the bytes that the stage has dealt with since.
  Result<void> Advance(uint64_t bytes = 0) {
    if (job_.stop.stop_requested()) return Fail(Code::kCancelled, "it was cancelled");
    done_ += bytes;
    if (done_ > 0 && Clock::now() - reported_ >= std::chrono::seconds(1)) {
      Report(Format("{}: {}", stage_, FormatSize(done_)));
    }
    return {};
  }

 private:
  using Clock = std::chrono::steady_clock;

  void Report(const std::string& line) {
    reported_ = Clock::now();
    if (job_.progress) job_.progress(Printable(line));
  }

  const ImportJob& job_;
  uint64_t entries_ = 0;
  uint64_t size_ = 0;
  std::string stage_;
  uint64_t done_ = 0;
  Clock::time_point reported_;
};

}  // namespace bulkhead::imports
