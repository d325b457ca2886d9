#pragma once

#include <rocksdb/status.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "storage/rocks/cursor.h"
#include "storage/rocks/write_log.h"
#include "storage/view.h"

namespace rocksdb {
class DB;
}  // namespace rocksdb

namespace bulkhead::storage {

// The keys and values, in RocksDB. It is given the log's records in groups, or when a read needs
// them, and keeps under the empty key the place in the log that it has reached.
class Tables {
 public:
  struct Options {
    std::filesystem::path folder;
    rocksdb::Env* disk = nullptr;
    uint64_t log_size = 0;  // How much is added between two flushes.
    bool create = false;
  };

  Tables();
  ~Tables();

  // Also gives the place up to which the log is in them. Compaction is left off.
  rocksdb::Status Open(const Options& options, LogPlace& reached);
  rocksdb::DB& db() const { return *db_; }

  // Makes a record of a batch.
  static void Encode(const Batch& batch, std::string& record);
  // Takes the record that ends at `end`. An empty one only moves the place.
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

}  // namespace bulkhead::storage
