#include "storage/rocks/log_layer.h"

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include <mutex>

#include "storage/rocks/stamps.h"

namespace bulkhead::storage {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;

IOStatus ToStatus(const Result<void>& result) {
  return result ? IOStatus::OK() : IOStatus::IOError(result.error().message);
}

// A log or a manifest. One thread appends while another syncs.
class MarkedFile {
 public:
  MarkedFile(std::string name, std::unique_ptr<rocksdb::FSWritableFile> file,
             std::unique_ptr<rocksdb::FSDirectory> folder, SyncMarks& marks)
      : name_(std::move(name)), file_(std::move(file)), folder_(std::move(folder)), marks_(marks) {}

  rocksdb::FSWritableFile* file() const { return file_.get(); }

  IOStatus Append(const Slice& data) {
    IOStatus status = file_->Append(data, {}, nullptr);
    if (status.ok()) {
      const std::lock_guard lock(append_mutex_);
      appended_.length += data.size();
      appended_.checksum = Checksum(data.ToStringView(), appended_.checksum);
    }
    return status;
  }

  IOStatus Sync() {
    const std::lock_guard lock(sync_mutex_);
    // After a failure, the kernel would report success for pages that it has dropped.
    if (sync_status_.ok() && !closed_) sync_status_ = SyncAndMark();
    return sync_status_;
  }

  IOStatus Close() {
    const std::lock_guard lock(sync_mutex_);
    return std::exchange(closed_, true) ? IOStatus::OK() : file_->Close({}, nullptr);
  }

 private:
  SyncMarks::Mark Appended() {
    const std::lock_guard lock(append_mutex_);
    return appended_;
  }

  IOStatus SyncAndMark() {
    const SyncMarks::Mark mark = Appended();
    if (mark.length == synced_length_) return IOStatus::OK();
    IOStatus status = file_->Sync({}, nullptr);
    if (status.ok() && synced_length_ == 0) status = folder_->Fsync({}, nullptr);
    if (!status.ok()) return status;
    synced_length_ = mark.length;
    return ToStatus(marks_.Set(name_, mark));
  }

  const std::string name_;
  const std::unique_ptr<rocksdb::FSWritableFile> file_;
  const std::unique_ptr<rocksdb::FSDirectory> folder_;
  SyncMarks& marks_;

  std::mutex append_mutex_;
  SyncMarks::Mark appended_;

  std::mutex sync_mutex_;
  uint64_t synced_length_ = 0;
  IOStatus sync_status_;
  bool closed_ = false;
};

// RocksDB's share of a MarkedFile.
class Handle final : public rocksdb::FSWritableFileWrapper {
 public:
  explicit Handle(std::shared_ptr<MarkedFile> file)
      : FSWritableFileWrapper(file->file()), file_(std::move(file)) {}

  IOStatus Append(const Slice& data, const IOOptions&, IODebugContext*) override {
    return file_->Append(data);
  }
  IOStatus Append(const Slice& data, const IOOptions&, const rocksdb::DataVerificationInfo&,
                  IODebugContext*) override {
    return file_->Append(data);
  }
  IOStatus Sync(const IOOptions&, IODebugContext*) override { return file_->Sync(); }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return file_->Sync(); }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return file_->Close(); }

 private:
  const std::shared_ptr<MarkedFile> file_;
};

}  // namespace

class LogLayer::FileSystem final : public rocksdb::FileSystemWrapper {
 public:
  FileSystem(const std::shared_ptr<rocksdb::FileSystem>& disk, std::unique_ptr<SyncMarks> marks)
      : FileSystemWrapper(disk), marks_(std::move(marks)) {}

  const char* Name() const override { return "bulkhead.LogLayer"; }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* result,
                           IODebugContext* debug) override {
    const std::filesystem::path parts(path);
    const std::string name = parts.filename();
    const bool is_log = name.ends_with(".log");
    if (!is_log && !name.starts_with("MANIFEST-")) {
      return target()->NewWritableFile(path, options, result, debug);
    }
    // A log is whole on disk before the next begins, so a power loss leaves no gap between them.
    IOStatus status = is_log ? SyncLog() : IOStatus::OK();
    std::unique_ptr<rocksdb::FSDirectory> folder;
    std::unique_ptr<rocksdb::FSWritableFile> file;
    if (status.ok()) status = ToStatus(marks_->Forget(name));
    if (status.ok()) status = target()->NewDirectory(parts.parent_path(), {}, &folder, debug);
    if (status.ok()) status = target()->NewWritableFile(path, options, &file, debug);
    if (!status.ok()) return status;

    auto marked = std::make_shared<MarkedFile>(name, std::move(file), std::move(folder), *marks_);
    if (is_log) {
      const std::lock_guard lock(mutex_);
      log_ = marked;
    }
    *result = std::make_unique<Handle>(std::move(marked));
    return status;
  }

  IOStatus DeleteFile(const std::string& path, const IOOptions& options,
                      IODebugContext* debug) override {
    const IOStatus status = ToStatus(marks_->Forget(std::filesystem::path(path).filename()));
    return status.ok() ? target()->DeleteFile(path, options, debug) : status;
  }

  IOStatus SyncLog() {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<MarkedFile> log = log_;
    lock.unlock();
    return log ? log->Sync() : IOStatus::OK();
  }

 private:
  const std::unique_ptr<SyncMarks> marks_;
  std::mutex mutex_;
  std::shared_ptr<MarkedFile> log_;  // The one being written.
};

LogLayer::LogLayer(rocksdb::Env* disk, std::unique_ptr<SyncMarks> marks)
    : files_(std::make_shared<FileSystem>(
          disk != nullptr ? disk->GetFileSystem() : rocksdb::FileSystem::Default(),
          std::move(marks))),
      env_(rocksdb::NewCompositeEnv(files_)) {}

LogLayer::~LogLayer() = default;

Result<void> LogLayer::SyncLog() {
  const IOStatus status = files_->SyncLog();
  if (!status.ok()) return Error{Code::kStorage, status.ToString()};
  return {};
}

}  // namespace bulkhead::storage
