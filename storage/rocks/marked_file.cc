#include "storage/rocks/marked_file.h"

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include "storage/rocks/checksum.h"

namespace bulkhead::storage {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;

IOStatus ToStatus(const Result<void>& result) {
  return result ? IOStatus::OK() : IOStatus::IOError(result.error().message);
}

class Manifest final : public rocksdb::FSWritableFileWrapper {
 public:
  explicit Manifest(std::unique_ptr<MarkedFile> file)
      : FSWritableFileWrapper(file->file()), file_(std::move(file)) {}

  IOStatus Append(const Slice& data, const IOOptions&, IODebugContext*) override {
    const std::string_view bytes = data.ToStringView();
    return file_->Append(bytes, Checksum(bytes, file_->end().checksum));
  }
  IOStatus Append(const Slice& data, const IOOptions& options, const rocksdb::DataVerificationInfo&,
                  IODebugContext* debug) override {
    return Append(data, options, debug);
  }
  IOStatus Sync(const IOOptions&, IODebugContext*) override { return file_->Sync(); }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return file_->Sync(); }

 private:
  const std::unique_ptr<MarkedFile> file_;
};

class MarkingFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  MarkingFileSystem(const std::shared_ptr<rocksdb::FileSystem>& disk, SyncMarks& marks)
      : FileSystemWrapper(disk), marks_(marks) {}

  const char* Name() const override { return "bulkhead.MarkingFileSystem"; }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* result,
                           IODebugContext* debug) override {
    if (!std::filesystem::path(path).filename().native().starts_with("MANIFEST-")) {
      return target()->NewWritableFile(path, options, result, debug);
    }
    auto file = std::make_unique<MarkedFile>(path, marks_);
    IOStatus status = file->Create(*target());
    if (status.ok()) *result = std::make_unique<Manifest>(std::move(file));
    return status;
  }

  IOStatus DeleteFile(const std::string& path, const IOOptions& options,
                      IODebugContext* debug) override {
    const IOStatus status = ToStatus(marks_.Forget(std::filesystem::path(path).filename()));
    return status.ok() ? target()->DeleteFile(path, options, debug) : status;
  }

 private:
  SyncMarks& marks_;
};

}  // namespace

MarkedFile::MarkedFile(std::filesystem::path path, SyncMarks& marks)
    : path_(std::move(path)), marks_(marks) {}

MarkedFile::~MarkedFile() = default;

IOStatus MarkedFile::Create(rocksdb::FileSystem& disk) {
  IOStatus status = ToStatus(marks_.Forget(path_.filename()));
  if (status.ok()) status = disk.NewDirectory(path_.parent_path(), {}, &folder_, nullptr);
  if (status.ok()) status = disk.NewWritableFile(path_, {}, &file_, nullptr);
  return status;
}

IOStatus MarkedFile::Append(std::string_view bytes, uint32_t checksum) {
  IOStatus status = file_->Append(bytes, {}, nullptr);
  if (status.ok()) {
    const std::lock_guard lock(end_mutex_);
    end_ = {end_.length + bytes.size(), checksum};
  }
  return status;
}

IOStatus MarkedFile::Sync() {
  const std::lock_guard lock(sync_mutex_);
  // After a failure, the kernel would report success for pages that it has dropped.
  if (sync_status_.ok()) sync_status_ = SyncAndMark();
  return sync_status_;
}

IOStatus MarkedFile::SyncAndMark() {
  std::unique_lock lock(end_mutex_);
  const SyncMarks::Mark mark = end_;
  lock.unlock();
  if (mark.length == synced_length_) return IOStatus::OK();
  IOStatus status = file_->Sync({}, nullptr);
  if (status.ok() && synced_length_ == 0) status = folder_->Fsync({}, nullptr);
  if (!status.ok()) return status;
  synced_length_ = mark.length;
  return ToStatus(marks_.Set(path_.filename(), mark));
}

std::unique_ptr<rocksdb::Env> WithMarks(rocksdb::Env* disk, SyncMarks& marks) {
  return rocksdb::NewCompositeEnv(std::make_shared<MarkingFileSystem>(
      disk != nullptr ? disk->GetFileSystem() : rocksdb::FileSystem::Default(), marks));
}

}  // namespace bulkhead::storage
