#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "agentlink/supervisor/numbers.h"
#include "agentlink/supervisor/tree_stream.h"
#include "base/format.h"
#include "base/text.h"

namespace bulkhead::supervisor {
namespace {

using RecordKind = TreeRecord::Kind;

Error NotATree() { return {Code::kInvalid, "what came is not a tree of files"}; }

Error CannotCreate(const TreeRecord& record) {
  return FailErrno("cannot create {}", Excerpt(record.name));
}

// `always` keeps it within its owner's reach.
void SetModeAndTime(const Fd& entry, const TreeRecord& record, mode_t always) {
  constexpr int64_t kSecond = 1'000'000'000;
  const timespec time{record.modified_ns / kSecond, record.modified_ns % kSecond};
  const std::array<timespec, 2> times = {time, time};
  fchmod(entry.get(), (record.mode & 0777) | always);
  futimens(entry.get(), times.data());
}

}  // namespace

Result<std::string_view> TreeReceiver::Read(uint64_t most) {
  while (unread_.empty()) {
    const ssize_t count = read(socket_, buffer_.data(), buffer_.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return Fail(Code::kGone, "the copy was cut short");
    unread_ = {buffer_.data(), static_cast<size_t>(count)};
    if (options_.progress != nullptr) *options_.progress += count;
  }
  const std::string_view part = unread_.substr(0, most);
  unread_.remove_prefix(part.size());
  return part;
}

Result<std::string> TreeReceiver::ReadExactly(size_t size) {
  std::string bytes;
  while (bytes.size() < size) {
    BH_ASSIGN(const std::string_view part, Read(size - bytes.size()));
    bytes += part;
  }
  return bytes;
}

Result<TreeRecord> TreeReceiver::ReadRecord() {
  BH_ASSIGN(const std::string header, ReadExactly(TreeRecord::kHeaderSize));
  std::string_view rest = header;
  TreeRecord record{.kind = static_cast<RecordKind>(TakeNumber(rest, 1)),
                    .mode = static_cast<uint16_t>(TakeNumber(rest, 2)),
                    .modified_ns = static_cast<int64_t>(TakeNumber(rest, 8) & INT64_MAX)};
  const size_t name_size = TakeNumber(rest, 2);
  record.size = TakeNumber(rest, 8);
  if (name_size > NAME_MAX) return NotATree();
  BH_ASSIGN(record.name, ReadExactly(name_size));
  if (record.kind == RecordKind::kFailure) return Error{Code::kFailed, Excerpt(record.name, 255)};
  return record;
}

Result<void> TreeReceiver::Admit(const TreeRecord& record) {
  const std::string& name = record.name;
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    return NotATree();
  }
  if (++entries_ > options_.most_entries) {
    return Fail(Code::kTooLarge, "there are more than {} of them", options_.most_entries);
  }
  const uint64_t left = options_.most_cost - cost_;
  if (left < TreeRecord::kCost || record.size > left - TreeRecord::kCost) {
    return Fail(Code::kTooLarge, "they take more than {} (limits.disk)",
                FormatSize(options_.most_cost));
  }
  cost_ += TreeRecord::kCost + record.size;
  return {};
}

Result<bool> TreeReceiver::Receive(const std::filesystem::path& folder) {
  BH_TRY(Read(0));  // Waits for a first byte.
  if (unread_[0] == static_cast<char>(RecordKind::kUnchanged)) {
    BH_TRY(ReadRecord());
    return false;
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return SystemError(error.value(), "cannot create " + folder.native());
  BH_ASSIGN(const Fd top, Open(folder, O_RDONLY | O_DIRECTORY));
  BH_TRY(Fill(top, 0));
  return true;
}

Result<void> TreeReceiver::Fill(const Fd& folder, size_t depth) {
  if (depth > TreeRecord::kMostDepth) {
    return Fail(Code::kTooLarge, "folders are nested more than {} deep", TreeRecord::kMostDepth);
  }
  const Fd nowhere;
  while (true) {
    BH_ASSIGN(const TreeRecord record, ReadRecord());
    if (record.kind == RecordKind::kEnd) return {};
    BH_TRY(Admit(record));
    BH_ASSIGN(const bool has_room, MakeRoom(folder, record));
    const Fd& place = has_room ? folder : nowhere;
    BH_TRY(record.kind == RecordKind::kFolder    ? MakeFolder(place, record, depth)
           : record.kind == RecordKind::kFile    ? MakeFile(place, record)
           : record.kind == RecordKind::kSymlink ? MakeSymlink(place, record)
                                                 : NotATree());
  }
}

// Folders are merged, and anything else is replaced, never written through.
Result<bool> TreeReceiver::MakeRoom(const Fd& folder, const TreeRecord& record) const {
  if (!folder) return false;
  struct stat status {};
  if (!options_.replaces ||
      fstatat(folder.get(), record.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return true;
  }
  if (options_.exclusions.Has(status)) return false;
  if (S_ISDIR(status.st_mode) && record.kind == RecordKind::kFolder) return true;
  std::error_code error;
  std::filesystem::remove_all(Format("/proc/self/fd/{}/{}", folder.get(), record.name), error);
  if (error) return SystemError(error.value(), "cannot replace " + Excerpt(record.name));
  return true;
}

Result<void> TreeReceiver::MakeFolder(const Fd& folder, const TreeRecord& record, size_t depth) {
  if (!folder) return Fill(folder, depth + 1);
  const char* name = record.name.c_str();
  if (mkdirat(folder.get(), name, 0700) != 0 && (errno != EEXIST || !options_.replaces)) {
    return CannotCreate(record);
  }
  const Fd made(openat(folder.get(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!made) return CannotCreate(record);
  BH_TRY(Fill(made, depth + 1));
  SetModeAndTime(made, record, S_IRWXU);
  return {};
}

Result<void> TreeReceiver::MakeFile(const Fd& folder, const TreeRecord& record) {
  Fd file;
  if (folder) {
    file.Reset(
        openat(folder.get(), record.name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file) return CannotCreate(record);
  }
  for (uint64_t lacking = record.size; lacking > 0;) {
    BH_ASSIGN(const std::string_view part, Read(lacking));
    lacking -= part.size();
    if (const Result<void> written = file ? WriteAll(file.get(), part) : Result<void>(); !written) {
      return Fail(written.error().code, "{}: {}", Excerpt(record.name), written.error().message);
    }
  }
  if (file) SetModeAndTime(file, record, S_IRUSR);
  return {};
}

Result<void> TreeReceiver::MakeSymlink(const Fd& folder, const TreeRecord& record) {
  if (record.size >= PATH_MAX) return NotATree();
  BH_ASSIGN(const std::string target, ReadExactly(record.size));
  if (folder && symlinkat(target.c_str(), folder.get(), record.name.c_str()) != 0) {
    return CannotCreate(record);
  }
  return {};
}

}  // namespace bulkhead::supervisor
