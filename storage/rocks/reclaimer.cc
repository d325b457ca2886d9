#include "storage/rocks/reclaimer.h"

#include <rocksdb/db.h>

namespace bulkhead::storage {

Reclaimer::~Reclaimer() {
  thread_.request_stop();
  db_.DisableManualCompaction();
}

void Reclaimer::Now(std::string_view from, std::string_view until) {
  const rocksdb::Slice begin(from);
  const rocksdb::Slice end(until);
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  options.allow_write_stall = true;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  // The range is erased either way, and RocksDB logs its own failures.
  db_.CompactRange(options, &begin, &end).PermitUncheckedError();
}

void Reclaimer::Later(std::string_view from, std::string_view until) {
  const rocksdb::Range range(from, until);
  uint64_t size = 0;
  if (!db_.GetApproximateSizes(&range, 1, &size).ok() || size < worthwhile_) return;
  const std::lock_guard lock(mutex_);
  ranges_.emplace_back(from, until);
  try {
    if (!thread_.joinable()) {
      thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next call tries again.
  }
  wake_.notify_one();
}

void Reclaimer::Run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [&] { return !ranges_.empty(); }) && !stop.stop_requested()) {
    const auto range = std::move(ranges_.front());
    ranges_.pop_front();
    lock.unlock();
    Now(range.first, range.second);
    lock.lock();
  }
}

}  // namespace bulkhead::storage
