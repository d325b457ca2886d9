#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace rocksdb {
class DB;
}  // namespace rocksdb

namespace bulkhead::storage {

// Gives the room of erased ranges back to the disk. Left alone, RocksDB does so only as later
// writes push the erasure down, which in a quiet store is never.
class Reclaimer {
 public:
  // `worthwhile` is the size on disk from which a range repays its own compaction.
  Reclaimer(rocksdb::DB& db, uint64_t worthwhile) : db_(db), worthwhile_(worthwhile) {}
  // Abandons what is not yet done.
  ~Reclaimer();

  void Now(std::string_view from, std::string_view until);
  // On a thread of its own, and only if it is worthwhile.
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
