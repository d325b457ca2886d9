#pragma once

// Keeps the store usable on a full disk: a reserve of room, and the return of erased data's room.

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "base/fd.h"
#include "base/result.h"

namespace rocksdb {
class DB;
}  // namespace rocksdb

namespace bulkhead::storage {

// The file RESERVE, which holds the room that it takes to open a store and to erase from it.
class Reserve {
 public:
  static Result<Reserve> Open(const fs::path& folder);

  // The full size of the reserve: 32 MiB, or less on a small disk.
  uint64_t size() const { return size_; }

  // Whether the disk could not hold the reserve twice over.
  bool IsDiskNearlyFull() const;

  void Release();
  // Takes back as much as there is room for.
  void Take();
  // Frees as much of the reserve as the disk lacks for `bytes` more, unless less than `keep` would
  // be left.
  void Lend(uint64_t bytes, uint64_t keep);

 private:
  Reserve(Fd file, uint64_t size) : file_(std::move(file)), size_(size) {}

  uint64_t Free() const;
  uint64_t Held() const;

  Fd file_;
  uint64_t size_;
};

// Gives the room of erased ranges back to the disk. Left alone, RocksDB does so only as later
// writes push the erasure down, which in a quiet store is never.
class Reclaimer {
 public:
  // `worthwhile` is the size on disk from which a range repays its own compaction.
  Reclaimer(rocksdb::DB& db, uint64_t worthwhile) : db_(db), worthwhile_(worthwhile) {}
  // Abandons the ranges that are not yet compacted.
  ~Reclaimer();

  void Now(std::string_view from, std::string_view until);
  // Like Now, but on a thread of its own, and only if the range is large enough to be worthwhile.
  void Later(std::string_view from, std::string_view until);

 private:
  void Run(const std::stop_token& stop);

  rocksdb::DB& db_;
  const uint64_t worthwhile_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::pair<std::string, std::string>> ranges_;
  std::jthread thread_;
};

}  // namespace bulkhead::storage
