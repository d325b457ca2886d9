#pragma once

// The keys and values in RocksDB, which trail the write-ahead log.

#include <rocksdb/status.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "storage/rocks/cursor.h"
#include "storage/rocks/write_log.h"
#include "storage/view.h"

namespace rocksdb {
class DB;
struct Options;
}  // namespace rocksdb

namespace bulkhead::storage {

// RocksDB is given the log's records in groups, or when a read needs them. The place in the log
// that it has reached is stored under the empty key.
class Tables {
 public:
  struct Options {
    fs::path folder;
    rocksdb::Env* disk = nullptr;
    uint64_t log_size = 0;  // How much is added between two flushes.
    bool create = false;
  };

  Tables();
  ~Tables();

  // Sets `reached` to the place up to which the tables hold the log. Compaction is left off.
  rocksdb::Status Open(const Options& options, LogPlace& reached);
  rocksdb::DB& db() const { return *db_; }

  // Makes a record of a batch.
  static void Encode(const Batch& batch, std::string& record);
  // Adds the record that ends at `end` in the log. An empty record only moves the place.
  rocksdb::Status Add(std::string_view record, LogPlace end);
  // Passes all that has been added to RocksDB.
  rocksdb::Status CatchUp();
  bool stuck() const { return stuck_; }  // The last CatchUp failed.
  // Puts on disk what RocksDB has been passed. Any thread may call.
  rocksdb::Status Flush();
  // Without compaction, the small table that each opening makes would pile up.
  void MergeSmallTables();

  rocksdb::Status Get(std::string_view key, std::string& value);
  rocksdb::Status Scan(std::string_view from, std::string_view until, const View::Visitor& visit);

 private:
  void NoteWaiting(std::string_view key);

  std::string waiting_;                        // Records that RocksDB has not been passed.
  std::vector<std::string> waiting_prefixes_;  // Each of their keys starts with one of these.
  LogPlace added_;
  LogPlace passed_;
  bool stuck_ = false;
  bool use_hints_ = false;
  std::unique_ptr<rocksdb::Env> disk_;
  std::unique_ptr<rocksdb::DB> db_;
};

// Keys that are written together share this many bytes: 's', a session's number, and their kind.
inline constexpr size_t kPrefixLength = 10;

// RocksDB's options for a store that flushes after each `log_size` bytes.
//
// Inserts start from the last one with their prefix while `use_hints` is true. It must be false
// whenever a range erase is applied: RocksDB 7.8 would follow the hint into the list of puts. Only
// the thread that writes may change it.
rocksdb::Options TunedOptions(uint64_t log_size, const bool& use_hints);

}  // namespace bulkhead::storage
