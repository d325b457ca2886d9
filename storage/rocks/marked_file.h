#pragma once

#include <rocksdb/io_status.h>

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "storage/rocks/sync_marks.h"

namespace rocksdb {
class Env;
class FileSystem;
class FSDirectory;
class FSWritableFile;
}  // namespace rocksdb

namespace bulkhead::storage {

// A log or a manifest, whose syncs set its mark. One thread appends while others sync.
class MarkedFile {
 public:
  MarkedFile(std::filesystem::path path, SyncMarks& marks);
  ~MarkedFile();

  rocksdb::IOStatus Create(rocksdb::FileSystem& disk);
  rocksdb::FSWritableFile* file() const { return file_.get(); }

  // Of all that has been appended. For the thread that appends.
  SyncMarks::Mark end() const { return end_; }
  // `checksum` is the whole file's, with these bytes.
  rocksdb::IOStatus Append(std::string_view bytes, uint32_t checksum);

  // Once it has failed, it always does.
  rocksdb::IOStatus Sync();

 private:
  rocksdb::IOStatus SyncAndMark();

  const std::filesystem::path path_;
  SyncMarks& marks_;
  std::unique_ptr<rocksdb::FSWritableFile> file_;
  std::unique_ptr<rocksdb::FSDirectory> folder_;

  std::mutex end_mutex_;
  SyncMarks::Mark end_;

  std::mutex sync_mutex_;
  uint64_t synced_length_ = 0;
  rocksdb::IOStatus sync_status_;
};

// The same as `disk`, which may be null for the real one, but RocksDB's manifests are marked files
// and a file loses its mark before it is deleted.
std::unique_ptr<rocksdb::Env> WithMarks(rocksdb::Env* disk, SyncMarks& marks);

}  // namespace bulkhead::storage
