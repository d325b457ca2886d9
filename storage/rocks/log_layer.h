#pragma once

#include <memory>

#include "base/result.h"
#include "storage/rocks/sync_marks.h"

namespace rocksdb {
class Env;
}  // namespace rocksdb

namespace bulkhead::storage {

// Lies between RocksDB and the disk, to keep the sync marks and to sync the log. DB::SyncWAL will
// not do: where RocksDB has its assertions, as in Debian, it aborts if a write has just failed.
class LogLayer {
 public:
  // `disk` may be null, for the real one.
  LogLayer(rocksdb::Env* disk, std::unique_ptr<SyncMarks> marks);
  ~LogLayer();

  // To open RocksDB with.
  rocksdb::Env* env() const { return env_.get(); }

  // Syncs every write that has returned. Any thread may call. Once it has failed, it always does.
  Result<void> SyncLog();

 private:
  class FileSystem;

  std::shared_ptr<FileSystem> files_;
  std::unique_ptr<rocksdb::Env> env_;
};

}  // namespace bulkhead::storage
