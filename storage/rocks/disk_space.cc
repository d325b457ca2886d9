#include "storage/rocks/disk_space.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/format.h"
#include "base/path.h"
#include "base/units.h"

namespace bulkhead::storage {

Result<Reserve> Reserve::Open(const fs::path& folder) {
  BH_ASSIGN(Fd file, bulkhead::Open(folder / "RESERVE", O_RDWR | O_CREAT));
  struct statvfs disk {};
  if (fstatvfs(file.get(), &disk) != 0) return FailErrno("cannot measure {}", folder.native());
  const uint64_t capacity = uint64_t{disk.f_blocks} * disk.f_frsize;
  return Reserve(std::move(file),
                 std::min(std::clamp(capacity / 8, 4 * kMiB, 32 * kMiB), capacity / 4));
}

bool Reserve::IsDiskNearlyFull() const { return Free() + Held() < 2 * size_; }

void Reserve::Release() {
  // Should this fail, so does the write that needs the room, and that is reported.
  std::ignore = ftruncate(file_.get(), 0);
}

void Reserve::Take() {
  // Root may have more than is free for others. A quota, or another writer, may leave less.
  if (posix_fallocate(file_.get(), 0, static_cast<off_t>(size_)) == 0) return;
  for (uint64_t size = std::min(size_, Free() + Held()); size > 0; size = size / 8 * 7) {
    if (posix_fallocate(file_.get(), 0, static_cast<off_t>(size)) == 0) return;
  }
}

void Reserve::Lend(uint64_t bytes, uint64_t keep) {
  constexpr uint64_t kBlock = 4 * kKiB;
  const uint64_t needed = (bytes / kBlock + 1) * kBlock;
  const uint64_t lacking = needed - std::min(needed, Free());
  const uint64_t held = Held();
  if (lacking > 0 && held >= keep + lacking) {
    std::ignore = ftruncate(file_.get(), static_cast<off_t>(held - lacking));
  }
}

// Not f_bfree, even for root: on ext4 that counts up to 16 MiB that no file can have.
uint64_t Reserve::Free() const {
  struct statvfs disk {};
  if (fstatvfs(file_.get(), &disk) != 0) return 0;
  return uint64_t{disk.f_bavail} * disk.f_frsize;
}

uint64_t Reserve::Held() const {
  struct stat file {};
  return fstat(file_.get(), &file) == 0 ? file.st_size : 0;
}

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
