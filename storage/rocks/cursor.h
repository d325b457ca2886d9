#pragma once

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

// The keys in [from, until), as they are when it is made. It must not outlast the database.
//
// Before RocksDB 8.5, an iterator that fails on entering a table skips the rest of its level and
// reports success. So a cursor takes a second look whenever it has gone to the disk.
class Cursor {
 public:
  // The database must have been opened on one of these.
  static std::unique_ptr<rocksdb::Env> WatchReads(rocksdb::Env* disk);

  Cursor(rocksdb::DB& db, std::string_view from, std::string_view until);
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor();

  // Visits those that no earlier call has. After a failure, what was visited may have had gaps.
  rocksdb::Status Read(const View::Visitor& visit);

 private:
  rocksdb::Status LookAgain(std::string_view from, std::string_view until) const;

  rocksdb::DB& db_;
  std::string reached_;
  const std::string until_;
  const rocksdb::Slice bound_{until_};
  std::unique_ptr<rocksdb::Iterator> iterator_;
  bool has_begun_ = false;
};

}  // namespace bulkhead::storage
