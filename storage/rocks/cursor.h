#pragma once

// Reads a range of RocksDB's keys without losing a read error.

#include <rocksdb/slice.h>
#include <rocksdb/status.h>

#include <memory>
#include <string>

#include "storage/view.h"

namespace rocksdb {
class DB;
class Env;
class Iterator;
}  // namespace rocksdb

namespace bulkhead::storage {

// The keys in [from, until), as they were when the cursor was made. It must not outlast the
// database.
//
// Before RocksDB 8.5, an iterator that fails on entering a table skips the rest of its level and
// reports success. So a cursor reads a range a second time whenever it has gone to the disk.
class Cursor {
 public:
  // Wraps `disk` so that cursors see its reads. The database must be opened on the result.
  static std::unique_ptr<rocksdb::Env> WatchReads(rocksdb::Env* disk);

  Cursor(rocksdb::DB& db, std::string_view from, std::string_view until);
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor();

  // Visits the keys that no earlier call has. After a failure, some keys may have been skipped.
  rocksdb::Status Read(const View::Visitor& visit);

 private:
  rocksdb::Status Reread(std::string_view from, std::string_view until) const;

  rocksdb::DB& db_;
  std::string reached_;
  const std::string until_;
  const rocksdb::Slice bound_{until_};
  std::unique_ptr<rocksdb::Iterator> iterator_;
  bool has_begun_ = false;
};

}  // namespace bulkhead::storage
