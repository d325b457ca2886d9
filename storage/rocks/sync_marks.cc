#include "storage/rocks/sync_marks.h"

#include <fcntl.h>
#include <rocksdb/env.h>
#include <rocksdb/file_system.h>
#include <unistd.h>

#include <sstream>

#include "base/format.h"
#include "base/path.h"
#include "base/units.h"
#include "storage/rocks/checksum.h"
#include "storage/rocks/format_files.h"

namespace bulkhead::storage {
namespace {

Result<void> CheckFile(const fs::path& path, SyncMarks::Mark mark) {
  BH_ASSIGN(const Fd file, Open(path, O_RDONLY));
  const std::string name = path.filename();
  std::string chunk(64 * kKiB, '\0');
  uint32_t checksum = 0;
  for (uint64_t left = mark.length; left > 0;) {
    const ssize_t count = read(file.get(), chunk.data(), std::min<uint64_t>(left, chunk.size()));
    if (count < 0) return FailErrno("cannot read {}", name);
    if (count == 0)
      return Fail(Code::kStorage, "{} has lost {} bytes that were synced", name, left);
    checksum = Checksum(std::string_view(chunk).substr(0, count), checksum);
    left -= count;
  }
  if (checksum != mark.checksum) {
    return Fail(Code::kStorage, "{} has changed since it was synced", name);
  }
  return {};
}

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
    if (!fs::path(path).filename().native().starts_with("MANIFEST-")) {
      return target()->NewWritableFile(path, options, result, debug);
    }
    auto file = std::make_unique<MarkedFile>(path, marks_);
    IOStatus status = file->Create(*target());
    if (status.ok()) *result = std::make_unique<Manifest>(std::move(file));
    return status;
  }

  IOStatus DeleteFile(const std::string& path, const IOOptions& options,
                      IODebugContext* debug) override {
    const IOStatus status = ToStatus(marks_.Forget(fs::path(path).filename()));
    return status.ok() ? target()->DeleteFile(path, options, debug) : status;
  }

 private:
  SyncMarks& marks_;
};

}  // namespace

Result<std::unique_ptr<SyncMarks>> SyncMarks::Verify(const fs::path& folder) {
  std::unique_ptr<SyncMarks> marks(new SyncMarks(folder / "SYNCED"));
  if (const Result<void> loaded = marks->Load(); !loaded) {
    return Fail(Code::kStorage,
                "{}. To go on with what precedes the damage and lose the rest, copy the store "
                "somewhere safe and delete {}",
                Damaged(folder, loaded.error().message).message, marks->path_.native());
  }
  return marks;
}

Result<void> SyncMarks::Set(const std::string& file, Mark mark) {
  const std::lock_guard lock(mutex_);
  marks_[file] = mark;
  return Save();
}

Result<void> SyncMarks::Forget(const std::string& file) {
  {
    const std::lock_guard lock(mutex_);
    if (marks_.erase(file) == 0) return {};
    BH_TRY(Save());
  }
  if (fdatasync(file_.get()) != 0) return FailErrno("cannot sync {}", path_.native());
  return {};
}

Result<void> SyncMarks::Load() {
  if (access(path_.c_str(), F_OK) != 0) return {};
  BH_ASSIGN(const std::string text, ReadSealed(path_));
  std::istringstream lines(text);
  std::string file;
  for (Mark mark; lines >> file >> mark.length >> mark.checksum;) {
    BH_TRY(CheckFile(path_.parent_path() / file, mark));
    marks_[file] = mark;
  }
  return {};
}

Result<void> SyncMarks::Save() {
  std::string text;
  for (const auto& [file, mark] : marks_) {
    text += Format("{} {} {}\n", file, mark.length, mark.checksum);
  }
  // One sector, overwritten in place: that is atomic, and needs neither room nor a sync.
  constexpr size_t kSector = 512;
  std::string sealed = Seal(text);
  sealed.resize(std::max(sealed.size(), kSector), '\n');
  if (!file_) {
    BH_TRY(ReplaceFile(path_, sealed, /*sync=*/true));
    BH_ASSIGN(file_, Open(path_, O_WRONLY));
  } else if (pwrite(file_.get(), sealed.data(), sealed.size(), 0) != std::ssize(sealed)) {
    return FailErrno("cannot write {}", path_.native());
  }
  return {};
}

MarkedFile::MarkedFile(fs::path path, SyncMarks& marks) : path_(std::move(path)), marks_(marks) {}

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
