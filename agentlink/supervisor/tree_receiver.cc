#include <fcntl.h>
#include <unistd.h>

#include <climits>

#include "agentlink/supervisor/numbers.h"
#include "agentlink/supervisor/tree_stream.h"
#include "base/format.h"
#include "base/text.h"

namespace bulkhead::supervisor {
namespace {

using RecordKind = TreeRecord::Kind;

Error NotATree() { return {Code::kInvalid, "what came is not a tree of files"}; }

// `always` keeps the entry within its owner's reach. A folder that was there may be another user's.
void SetModeAndTime(int entry, const TreeRecord& record, mode_t always) {
  constexpr int64_t kSecond = 1'000'000'000;
  const timespec time{record.modified_ns / kSecond, record.modified_ns % kSecond};
  (void)SetAttributes(entry,
                      {.mode = (record.mode & 0777) | always, .accessed = time, .modified = time});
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
  if (!FolderSink::IsBaseName(record.name)) return NotATree();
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
  using enum FolderSink::IfTaken;
  BH_ASSIGN(const FolderSink top, FolderSink::Create(folder, options_.replaces ? kReplace : kFail));
  BH_TRY(Fill(top, 0));
  return true;
}

Result<void> TreeReceiver::Fill(const FolderSink& folder, size_t depth) {
  if (depth > kDeepestFolder) return TreeRecord::TooDeep();
  const FolderSink nowhere;
  while (true) {
    BH_ASSIGN(const TreeRecord record, ReadRecord());
    if (record.kind == RecordKind::kEnd) return {};
    BH_TRY(Admit(record));
    const FolderSink& place = IsExcluded(folder, record) ? nowhere : folder;
    BH_TRY(record.kind == RecordKind::kFolder    ? MakeFolder(place, record, depth)
           : record.kind == RecordKind::kFile    ? MakeFile(place, record)
           : record.kind == RecordKind::kSymlink ? MakeSymlink(place, record)
                                                 : NotATree());
  }
}

bool TreeReceiver::IsExcluded(const FolderSink& folder, const TreeRecord& record) const {
  struct stat status {};
  return folder && options_.replaces &&
         fstatat(folder.fd(), record.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
         options_.exclusions.Has(status);
}

Result<void> TreeReceiver::MakeFolder(const FolderSink& folder, const TreeRecord& record,
                                      size_t depth) {
  if (!folder) return Fill(folder, depth + 1);
  BH_ASSIGN(const FolderSink made, folder.AddFolder(record.name, S_IRWXU));
  BH_TRY(Fill(made, depth + 1));
  SetModeAndTime(made.fd(), record, S_IRWXU);
  return {};
}

Result<void> TreeReceiver::MakeFile(const FolderSink& folder, const TreeRecord& record) {
  Fd file;
  if (folder) {
    BH_ASSIGN(file, folder.AddFile(record.name, S_IRUSR | S_IWUSR));
  }
  for (uint64_t lacking = record.size; lacking > 0;) {
    BH_ASSIGN(const std::string_view part, Read(lacking));
    lacking -= part.size();
    if (const Result<void> written = file ? WriteAll(file.get(), part) : Result<void>(); !written) {
      return Fail(written.error().code, "{}: {}", Excerpt(record.name), written.error().message);
    }
  }
  if (file) SetModeAndTime(file.get(), record, S_IRUSR);
  return {};
}

Result<void> TreeReceiver::MakeSymlink(const FolderSink& folder, const TreeRecord& record) {
  if (record.size >= PATH_MAX) return NotATree();
  BH_ASSIGN(const std::string target, ReadExactly(record.size));
  return folder ? folder.AddSymlink(record.name, target) : Result<void>();
}

}  // namespace bulkhead::supervisor
