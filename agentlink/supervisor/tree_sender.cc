#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <memory>

#include "agentlink/supervisor/numbers.h"
#include "agentlink/supervisor/tree_stream.h"
#include "base/format.h"
#include "base/text.h"

namespace bulkhead::supervisor {
namespace {

int64_t Nanoseconds(const timespec& time) {
  constexpr int64_t kMostSeconds = 9'000'000'000;
  return std::clamp<int64_t>(time.tv_sec, 0, kMostSeconds) * 1'000'000'000 + time.tv_nsec;
}

// Opens up what its owner has shut itself out of. Empty for what is another user's and closed.
Result<Fd> OpenEntry(int folder, const std::string& name, const struct stat& status) {
  const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  const mode_t needed = S_ISDIR(status.st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
  if ((status.st_mode & needed) != needed && geteuid() != 0) {
    fchmodat(folder, name.c_str(), status.st_mode | needed, 0);
  }
  Fd entry(openat(folder, name.c_str(), flags));
  if (!entry && errno != EACCES) return FailErrno("cannot open {}", Excerpt(name));
  return entry;
}

bool IsOpaque(const Fd& folder) {
  char value = 0;
  return fgetxattr(folder.get(), "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

// Visits a tree in the order of its records.
class TreeWalk {
 public:
  // `folder` holds the entry, and `status` is null for an end.
  using Visit = std::function<Result<void>(TreeRecord, int folder, const struct stat* status)>;

  TreeWalk(const Exclusions& exclusions, Visit visit)
      : exclusions_(exclusions), visit_(std::move(visit)) {}

  Result<void> Walk(const TreeLayers& layers) {
    std::vector<Fd> folders;
    for (const std::filesystem::path& layer : layers) {
      struct stat status {};
      if (stat(layer.c_str(), &status) != 0 && errno == ENOENT) continue;
      if ((status.st_mode & 0500) != 0500) chmod(layer.c_str(), status.st_mode | 0500);
      BH_ASSIGN(folders.emplace_back(), Open(layer, O_RDONLY | O_DIRECTORY));
    }
    return WalkFolder(folders, 0);
  }

 private:
  // For each name, the folders that have it.
  using Listing = std::map<std::string, std::vector<int>>;

  static Result<Listing> List(const std::vector<Fd>& folders) {
    Listing listing;
    for (const Fd& folder : folders) {
      const auto close = [](DIR* open) { closedir(open); };
      const std::unique_ptr<DIR, decltype(close)> entries(
          fdopendir(fcntl(folder.get(), F_DUPFD_CLOEXEC, 0)));
      if (!entries) return FailErrno("cannot list a folder");
      errno = 0;
      while (const dirent* entry = readdir(entries.get())) {
        const std::string name = entry->d_name;
        if (name != "." && name != "..") listing[name].push_back(folder.get());
        errno = 0;
      }
      if (errno != 0) return FailErrno("cannot list a folder");
    }
    return listing;
  }

  Result<void> WalkFolder(const std::vector<Fd>& folders, size_t depth) {
    if (depth > TreeRecord::kMostDepth) {
      return Fail(Code::kTooLarge, "folders are nested more than {} deep", TreeRecord::kMostDepth);
    }
    BH_ASSIGN(const Listing listing, List(folders));
    for (const auto& [name, holders] : listing) BH_TRY(WalkEntry(name, holders, depth));
    return visit_({}, -1, nullptr);
  }

  Result<void> WalkEntry(const std::string& name, const std::vector<int>& holders, size_t depth) {
    struct stat status {};
    if (fstatat(holders[0], name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      return errno == EACCES ? Result<void>() : FailErrno("cannot read {}", Excerpt(name));
    }
    if (exclusions_.Has(status)) return {};
    TreeRecord record{.kind = TreeRecord::Kind::kFolder,
                      .mode = static_cast<uint16_t>(status.st_mode & 0777),
                      .modified_ns = Nanoseconds(status.st_mtim),
                      .name = name};
    if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) {
      record.kind = S_ISREG(status.st_mode) ? TreeRecord::Kind::kFile : TreeRecord::Kind::kSymlink;
      record.size = status.st_size;
      return visit_(std::move(record), holders[0], &status);
    }
    if (!S_ISDIR(status.st_mode)) return {};  // A whiteout is a device.
    BH_TRY(visit_(std::move(record), holders[0], &status));
    std::vector<Fd> folders;
    for (const int holder : holders) {
      if (fstatat(holder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) break;
      if (!S_ISDIR(status.st_mode)) break;
      BH_ASSIGN(Fd folder, OpenEntry(holder, name, status));
      if (!folder || IsOpaque(folders.emplace_back(std::move(folder)))) break;
    }
    return WalkFolder(folders, depth + 1);
  }

  const Exclusions& exclusions_;
  Visit visit_;
};

class TreeSender {
 public:
  explicit TreeSender(int socket) : socket_(socket) {}

  Result<void> Add(TreeRecord record, int folder, const struct stat* status) {
    if (record.kind == TreeRecord::Kind::kFile) return AddFile(record, folder, *status);
    std::array<char, PATH_MAX> target;
    if (record.kind == TreeRecord::Kind::kSymlink) {
      const ssize_t size = readlinkat(folder, record.name.c_str(), target.data(), target.size());
      if (size < 0) return FailErrno("cannot read {}", Excerpt(record.name));
      record.size = size;
    }
    out_.append(record.Encode()).append(target.data(), record.size);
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

  Result<void> AddFile(const TreeRecord& record, int folder, const struct stat& status) {
    BH_ASSIGN(const Fd file, OpenEntry(folder, record.name, status));
    if (!file) return {};
    out_ += record.Encode();
    for (lacking_ = record.size; lacking_ > 0;) {
      const ssize_t count = read(file.get(), piece_.data(), std::min<uint64_t>(lacking_, kBatch));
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
      TreeWalk(exclusions, std::bind_front(&TreeSender::Add, &sender)).Walk(layers);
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
  const auto add = [&](const TreeRecord& record, int /*folder*/, const struct stat* status) {
    std::string facts = record.Encode();
    AppendNumber(facts, summary.fingerprint, 8);
    if (status != nullptr) {
      AppendNumber(facts, Nanoseconds(status->st_ctim), 8);  // No program can set this one back.
      summary.cost += TreeRecord::kCost + record.size;
    }
    summary.fingerprint = std::hash<std::string>()(facts);
    return Result<void>();
  };
  BH_TRY(TreeWalk(exclusions, add).Walk(layers));
  return summary;
}

}  // namespace bulkhead::supervisor
