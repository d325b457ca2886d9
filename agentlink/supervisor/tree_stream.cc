#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include <fcntl.h>
#include <functional>
#include "agentlink/supervisor/numbers.h"
#include "agentlink/supervisor/tree_stream.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/path.h"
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

int64_t Nanoseconds(const timespec& time) {
  constexpr int64_t kMostSeconds = 9'000'000'000;
  return std::clamp<int64_t>(time.tv_sec, 0, kMostSeconds) * 1'000'000'000 + time.tv_nsec;
}

// `entry` is null for the end of a folder.
using RecordVisitor = std::function<Result<void>(TreeRecord, const LayeredFolder::Entry* entry)>;

// Visits a tree in the order of its records. What is another user's and closed is left out.
// What is opened up stays open, since each change of mode would alter the tree's fingerprint.
Result<void> ForEachRecord(TreeLayers layers, const Exclusions& exclusions,
                           const RecordVisitor& visit) {
  for (fs::path& layer : layers) layer /= "";  // A box's /workspace may be a symlink.
  BH_ASSIGN(
      const LayeredFolder top,
      LayeredFolder::Open(layers, {.closes_again = false, .skips = TreeAccess::Skips::kForbidden}));
  // A top that cannot be read must not pass for an empty one, which would replace the volume.
  for (const fs::path& layer : layers) {
    const Result<Fd> readable = Open(layer / ".", O_RDONLY | O_DIRECTORY);
    if (!readable && readable.error().number != ENOENT) return readable.error();
  }
  const auto add = [&](const LayeredFolder& folder,
                       const LayeredFolder::Entry& entry) -> Result<bool> {
    if (exclusions.Has(entry.status)) return false;
    TreeRecord record{.kind = TreeRecord::Kind::kFolder,
                      .mode = static_cast<uint16_t>(entry.status.st_mode & 0777),
                      .modified_ns = Nanoseconds(entry.status.st_mtim),
                      .name = entry.name};
    if (entry.is_file() || entry.is_symlink()) {
      record.kind = entry.is_file() ? TreeRecord::Kind::kFile : TreeRecord::Kind::kSymlink;
      record.size = entry.status.st_size;
    } else if (!entry.is_folder()) {
      return false;
    } else if (folder.depth() >= kDeepestFolder) {
      return TreeRecord::TooDeep();
    }
    BH_TRY(visit(std::move(record), &entry));
    return true;
  };
  return top.Walk(add, [&] { return visit({}, nullptr); });
}

class TreeSender {
 public:
  explicit TreeSender(int socket) : socket_(socket) {}

  Result<void> Add(TreeRecord record, const LayeredFolder::Entry* entry) {
    if (record.kind == TreeRecord::Kind::kFile) return AddFile(record, *entry);
    std::string target;
    if (record.kind == TreeRecord::Kind::kSymlink) {
      BH_ASSIGN(target, ReadLinkAt(entry->folder, entry->name.c_str(), Excerpt(entry->name)));
      record.size = target.size();
    }
    out_.append(record.Encode()).append(target);
    return out_.size() < kBatch ? Result<void>() : Flush();
  }

  Result<void> Flush() {
    for (std::string_view rest = out_; !rest.empty();) {
      const ssize_t count = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return Fail(Code::kGone, "the copy was cut short");
      rest.remove_prefix(std::max<ssize_t>(count, 0));
    }
    out_.clear();
    return {};
  }

  // A failure can be told only between records.
  bool is_in_file() const { return lacking_ > 0; }

 private:
  static constexpr size_t kBatch = 64 * kKiB;

  Result<void> AddFile(const TreeRecord& record, const LayeredFolder::Entry& entry) {
    const Result<Fd> file = entry.OpenFile(/*closes_again=*/false);
    if (!file && file.error().number == EACCES && entry.status.st_uid != geteuid()) return {};
    if (!file) return Reworded(file.error(), "cannot open " + Excerpt(record.name));
    out_ += record.Encode();
    for (lacking_ = record.size; lacking_ > 0;) {
      const ssize_t count = read(file->get(), piece_.data(), std::min<uint64_t>(lacking_, kBatch));
      if (count < 0) return FailErrno("cannot read {}", Excerpt(record.name));
      if (count == 0) return Fail(Code::kFailed, "{} changed meanwhile", Excerpt(record.name));
      out_.append(piece_.data(), count);
      lacking_ -= count;
      if (out_.size() >= kBatch) BH_TRY(Flush());
    }
    return out_.size() < kBatch ? Result<void>() : Flush();
  }

  int socket_;
  std::string out_;
  std::string piece_ = std::string(kBatch, '\0');
  uint64_t lacking_ = 0;
};

}  // namespace

Error TreeRecord::TooDeep() {
  return Fail(Code::kTooLarge, "folders are nested more than {} deep", kDeepestFolder);
}

std::string TreeRecord::Encode() const {
  std::string bytes(1, static_cast<char>(kind));
  AppendNumber(bytes, mode, 2);
  AppendNumber(bytes, modified_ns, 8);
  AppendNumber(bytes, name.size(), 2);
  AppendNumber(bytes, size, 8);
  return bytes + name;
}

Exclusions::Exclusions(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    struct stat status {};
    if (stat(path.c_str(), &status) == 0) identities_.emplace(status.st_dev, status.st_ino);
  }
}

Result<void> SendTree(int socket, const TreeLayers& layers, const Exclusions& exclusions) {
  TreeSender sender(socket);
  Result<void> walked =
      ForEachRecord(layers, exclusions, std::bind_front(&TreeSender::Add, &sender));
  if (walked) return sender.Flush();
  if (!sender.is_in_file() && sender.Flush()) {
    SendInPlaceOfTree(socket, TreeRecord::Kind::kFailure, walked.error().message);
  }
  return walked;
}

void SendInPlaceOfTree(int socket, TreeRecord::Kind kind, std::string_view why) {
  const std::string record =
      TreeRecord{.kind = kind, .name = std::string(FirstBytes(why, NAME_MAX))}.Encode();
  send(socket, record.data(), record.size(), MSG_NOSIGNAL);
}

Result<TreeSummary> SummarizeTree(const TreeLayers& layers, const Exclusions& exclusions) {
  TreeSummary summary;
  const auto add = [&](const TreeRecord& record, const LayeredFolder::Entry* entry) {
    std::string facts = record.Encode();
    AppendNumber(facts, summary.fingerprint, 8);
    if (entry != nullptr) {
      // No program can set the time of the last change back.
      AppendNumber(facts, Nanoseconds(entry->status.st_ctim), 8);
      summary.cost += TreeRecord::kCost + record.size;
    }
    summary.fingerprint = std::hash<std::string>()(facts);
    return Result<void>();
  };
  BH_TRY(ForEachRecord(layers, exclusions, add));
  return summary;
}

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

Result<bool> TreeReceiver::Receive(const fs::path& folder) {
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
