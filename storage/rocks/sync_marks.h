#pragma once

// The file SYNCED, which says how much of each log and manifest has been synced, and the checksum
// of that much. Without it, a flipped bit would look like a tail that a power loss has torn.

#include <rocksdb/io_status.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"

namespace rocksdb {
class Env;
class FileSystem;
class FSDirectory;
class FSWritableFile;
}  // namespace rocksdb

namespace bulkhead::storage {

// A mark may lag behind its file, but is never ahead. Any thread may call the methods.
class SyncMarks {
 public:
  struct Mark {
    uint64_t length = 0;
    uint32_t checksum = 0;
  };

  // Fails if a marked file is missing, or does not start as it was synced. Changes nothing.
  static Result<std::unique_ptr<SyncMarks>> Verify(const fs::path& folder);

  Result<void> Set(const std::string& file, Mark mark);
  // Must succeed before the file is deleted or overwritten.
  Result<void> Forget(const std::string& file);

 private:
  explicit SyncMarks(fs::path path) : path_(std::move(path)) {}

  Result<void> Load();
  Result<void> Save();

  const fs::path path_;
  std::mutex mutex_;
  Fd file_;
  std::map<std::string, Mark> marks_;
};

// A log or a manifest, whose syncs set its mark. One thread appends while others sync.
class MarkedFile {
 public:
  MarkedFile(fs::path path, SyncMarks& marks);
  ~MarkedFile();

  rocksdb::IOStatus Create(rocksdb::FileSystem& disk);
  rocksdb::FSWritableFile* file() const { return file_.get(); }

  // The length and checksum of all that has been appended. Only the appending thread may call it.
  SyncMarks::Mark end() const { return end_; }
  // `checksum` covers the whole file, including these bytes.
  rocksdb::IOStatus Append(std::string_view bytes, uint32_t checksum);

  // After one failure, every later sync fails too.
  rocksdb::IOStatus Sync();

 private:
  rocksdb::IOStatus SyncAndMark();

  const fs::path path_;
  SyncMarks& marks_;
  std::unique_ptr<rocksdb::FSWritableFile> file_;
  std::unique_ptr<rocksdb::FSDirectory> folder_;

  std::mutex end_mutex_;
  SyncMarks::Mark end_;

  std::mutex sync_mutex_;
  uint64_t synced_length_ = 0;
  rocksdb::IOStatus sync_status_;
};

// Wraps `disk`, or the real disk if that is null, so that RocksDB's manifests are MarkedFiles and a
// file loses its mark before it is deleted.
std::unique_ptr<rocksdb::Env> WithMarks(rocksdb::Env* disk, SyncMarks& marks);

}  // namespace bulkhead::storage
