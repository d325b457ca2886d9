#include "storage/rocks/write_log.h"

#include <rocksdb/env.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/format.h"
#include "base/units.h"
#include "storage/rocks/checksum.h"

namespace bulkhead::storage {
namespace {

using rocksdb::Status;

constexpr std::string_view kPrefix = "writes-";
// The record that ends a file. No change starts with this byte.
constexpr std::string_view kSeal = "\xff";
constexpr size_t kLargestRecord = 2 * kGiB;  // So that an offset fits a word.

// Reads the records of one file.
class LogFileReader {
 public:
  explicit LogFileReader(std::string_view bytes) : bytes_(bytes) {}

  // Returns nothing once no whole record is left.
  std::optional<std::string_view> Next() {
    std::string_view rest = bytes_.substr(offset_);
    if (rest.size() < 2 * kWordSize) return std::nullopt;
    const uint32_t length = TakeWord(rest);
    garbled_ = TakeWord(rest) != ~length;
    if (garbled_ || rest.size() < length + kWordSize) return std::nullopt;

    const std::string_view record = rest.substr(0, length);
    const std::string_view trailer = rest.substr(length, kWordSize);
    checksum_ = Checksum(bytes_.substr(offset_, 2 * kWordSize + length), checksum_);
    rest = trailer;
    garbled_ = TakeWord(rest) != checksum_;
    if (garbled_) return std::nullopt;
    checksum_ = Checksum(trailer, checksum_);
    offset_ += WriteLog::kFraming + length;
    return record;
  }

  uint32_t offset() const { return static_cast<uint32_t>(offset_); }
  bool garbled() const { return garbled_; }

 private:
  const std::string_view bytes_;
  size_t offset_ = 0;
  uint32_t checksum_ = 0;
  bool garbled_ = false;
};

}  // namespace

Status WriteLog::Replay(LogPlace from, const Visitor& visit, Ending& ending) {
  std::vector<uint32_t> files;
  if (Status status = List(files); !status.ok()) return status;
  number_ = std::max(from.file, files.empty() ? 0 : files.back());
  ending = Ending::kNothingNew;
  bool has_gap = false;
  for (const uint32_t file : files) {
    if (file < from.file) continue;
    std::string bytes;
    if (Status status = ReadFileToString(&disk_, PathOf(file), &bytes); !status.ok()) return status;
    if (has_gap) {
      if (!bytes.empty()) ending = Ending::kGarbled;
      continue;
    }
    has_gap = true;
    LogFileReader reader(bytes);
    while (const std::optional<std::string_view> record = reader.Next()) {
      const LogPlace end{file, reader.offset()};
      has_gap = *record != kSeal;
      if (end <= from || *record == kSeal) continue;
      if (Status status = visit(*record, end); !status.ok()) return status;
    }
    if (bytes.size() > (file == from.file ? from.offset : 0)) {
      ending = reader.garbled() ? Ending::kGarbled : Ending::kSound;
    }
  }
  return Status::OK();
}

Result<void> WriteLog::KeepIn(const fs::path& copy) const {
  std::vector<uint32_t> files;
  if (const Status status = List(files); !status.ok()) {
    return Error{Code::kStorage, status.ToString()};
  }
  std::error_code error;
  fs::create_directory(copy, error);
  for (const uint32_t file : files) {
    if (!error) fs::create_hard_link(PathOf(file), copy / PathOf(file).filename(), error);
    if (error == std::errc::file_exists) error.clear();
  }
  if (error) return SystemError(error.value(), "cannot keep the torn log in " + copy.native());
  return SyncFolder(copy);
}

Status WriteLog::Begin() {
  auto next = std::make_shared<MarkedFile>(PathOf(number_ + 1), marks_);
  Status status = SyncSealed();
  if (status.ok() && file_) status = Append(kSeal);
  if (status.ok()) status = next->Create(*disk_.GetFileSystem());
  if (!status.ok()) return status;
  ++number_;
  const std::lock_guard lock(mutex_);
  sealed_ = std::exchange(file_, std::move(next));
  return status;
}

Status WriteLog::Append(std::string_view record) {
  if (record.size() > kLargestRecord) return Status::InvalidArgument("a batch is over 2 GiB");
  const auto length = static_cast<uint32_t>(record.size());
  framed_.clear();
  AppendWord(framed_, length);
  AppendWord(framed_, ~length);
  framed_ += record;
  const uint32_t checksum = Checksum(framed_, file_->end().checksum);
  AppendWord(framed_, checksum);
  const std::string_view trailer = std::string_view(framed_).substr(framed_.size() - kWordSize);
  return file_->Append(framed_, Checksum(trailer, checksum));
}

Status WriteLog::SyncSealed() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<MarkedFile> sealed = sealed_;
  lock.unlock();
  return sealed ? sealed->Sync() : Status::OK();
}

Status WriteLog::Sync() {
  std::unique_lock lock(mutex_);
  const std::array oldest_first{sealed_, file_};
  lock.unlock();
  for (const std::shared_ptr<MarkedFile>& file : oldest_first) {
    if (Status status = file ? file->Sync() : Status::OK(); !status.ok()) return status;
  }
  return Status::OK();
}

Status WriteLog::DropBefore(uint32_t file) {
  std::vector<uint32_t> files;
  Status status = SyncSealed();  // A later sync would put the mark of a deleted file back.
  if (status.ok()) status = List(files);
  if (status.ok()) {
    const std::lock_guard lock(mutex_);
    sealed_.reset();  // An open file would keep its room.
  }
  for (const uint32_t old : files) {
    if (status.ok() && old < file) status = disk_.DeleteFile(PathOf(old));
  }
  return status;
}

fs::path WriteLog::PathOf(uint32_t file) const {
  return folder_ / Format("{}{:06}.log", kPrefix, file);
}

Status WriteLog::List(std::vector<uint32_t>& files) const {
  std::vector<std::string> names;
  Status status = disk_.GetChildren(folder_, &names);
  for (const std::string& name : names) {
    if (!name.starts_with(kPrefix)) continue;
    uint32_t file = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), file);
    if (PathOf(file).filename() == name) files.push_back(file);
  }
  std::ranges::sort(files);
  return status;
}

}  // namespace bulkhead::storage
