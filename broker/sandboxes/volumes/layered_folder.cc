#include "broker/sandboxes/volumes/layered_folder.h"

#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/volumes/disk_usage.h"

namespace bulkhead::sandbox {
namespace {

std::string PathOfDescriptor(const Fd& fd) { return Format("/proc/self/fd/{}", fd.get()); }

bool IsShut(const struct stat& status, mode_t needed) {
  return geteuid() != 0 && (status.st_mode & needed) != needed;
}

}  // namespace

class LayeredFolder::Part {
 public:
  // Null if there is no such folder.
  static Result<std::shared_ptr<Part>> Open(int parent, const char* name, size_t layer) {
    auto part = std::make_shared<Part>();
    part->layer = layer;
    part->fd.Reset(openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!part->fd && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) return nullptr;
    if (!part->fd || fstat(part->fd.get(), &part->status) != 0) {
      return FailErrno("cannot open {}", Excerpt(name));
    }
    part->was_shut_ = IsShut(part->status, S_IRUSR | S_IXUSR);
    if (part->was_shut_) chmod(part->path().c_str(), part->status.st_mode | S_IRUSR | S_IXUSR);
    return part;
  }

  ~Part() {
    if (was_shut_) chmod(path().c_str(), status.st_mode);
  }

  std::string path() const { return PathOfDescriptor(fd); }
  bool IsOpaque() const {
    char value = 0;
    return getxattr(path().c_str(), kOpaqueAttribute, &value, 1) == 1 && value == 'y';
  }

  Fd fd;
  struct stat status {};
  size_t layer = 0;

 private:
  bool was_shut_ = false;
};

Result<LayeredFolder> LayeredFolder::Open(const std::vector<std::filesystem::path>& layers) {
  LayeredFolder folder;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    BH_ASSIGN(auto part, Part::Open(AT_FDCWD, layers[layer].c_str(), layer));
    if (part) folder.parts_.push_back(std::move(part));
  }
  return folder;
}

const struct stat& LayeredFolder::status() const { return parts_.front()->status; }

bool LayeredFolder::HasSameLayersAs(const LayeredFolder& other) const {
  return std::ranges::equal(parts_, other.parts_, [](const auto& mine, const auto& theirs) {
    return mine->status.st_dev == theirs->status.st_dev &&
           mine->status.st_ino == theirs->status.st_ino;
  });
}

Result<std::vector<std::string>> LayeredFolder::Names() const {
  std::vector<std::string> names;
  for (const auto& part : parts_) {
    std::error_code error;
    for (std::filesystem::directory_iterator next(part->path(), error), end; !error && next != end;
         next.increment(error)) {
      names.push_back(next->path().filename());
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      return SystemError(error.value(), "cannot list a folder");
    }
  }
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

std::optional<LayeredFolder::Entry> LayeredFolder::Find(const std::string& name) const {
  for (const auto& part : parts_) {
    Entry entry{.name = name, .folder = part->fd.get(), .layer = part->layer};
    if (fstatat(entry.folder, name.c_str(), &entry.status, AT_SYMLINK_NOFOLLOW) == 0) return entry;
  }
  return std::nullopt;
}

Result<LayeredFolder> LayeredFolder::Enter(const std::string& name) const {
  LayeredFolder inner;
  inner.depth_ = depth_ + 1;
  for (const auto& part : parts_) {
    struct stat status {};
    if (fstatat(part->fd.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    BH_ASSIGN(auto next, Part::Open(part->fd.get(), name.c_str(), part->layer));
    inner.is_opaque_ = !next || next->IsOpaque();
    if (next) inner.parts_.push_back(std::move(next));
    if (inner.is_opaque_) break;
  }
  if (inner.exists() && inner.depth_ > cgroups::kDeepestFolder) {
    return Fail(Code::kTooLarge, "its folders are nested over {} deep", cgroups::kDeepestFolder);
  }
  return inner;
}

// By way of a descriptor that opens nothing, since the name may have become a FIFO's.
Result<Fd> LayeredFolder::OpenFile(const Entry& entry) {
  const Fd found(openat(entry.folder, entry.name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  if (!found || fstat(found.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return Fail(Code::kNotFound, "{} went away while it was being read", Excerpt(entry.name));
  }
  const std::string path = PathOfDescriptor(found);
  const bool is_shut = IsShut(status, S_IRUSR);
  if (is_shut) chmod(path.c_str(), status.st_mode | S_IRUSR);
  Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const int error = errno;
  if (is_shut) chmod(path.c_str(), status.st_mode);
  if (!file) return SystemError(error, "cannot read " + Excerpt(entry.name));
  return file;
}

Result<std::string> LayeredFolder::ReadLink(const Entry& entry) {
  std::string target(PATH_MAX, '\0');
  const ssize_t size = readlinkat(entry.folder, entry.name.c_str(), target.data(), target.size());
  if (size < 0) return Fail(Code::kNotFound, "{} is no longer a symlink", Excerpt(entry.name));
  target.resize(size);
  return target;
}

Result<bool> HaveSameContent(const LayeredFolder::Entry& one, const LayeredFolder::Entry& other) {
  const off_t size = one.status.st_size;
  if (size != other.status.st_size) return false;
  if (one.status.st_dev == other.status.st_dev && one.status.st_ino == other.status.st_ino) {
    return true;
  }
  BH_ASSIGN(const Fd first, LayeredFolder::OpenFile(one));
  BH_ASSIGN(const Fd second, LayeredFolder::OpenFile(other));
  const auto next_data = [&](const Fd& file, off_t from) {
    const off_t found = lseek(file.get(), from, SEEK_DATA);
    return found >= 0 ? found : errno == ENXIO ? size : from;
  };
  std::string mine(std::min<off_t>(size, 128 * kKiB), '\0');
  std::string theirs = mine;
  // Holes that both have are passed over, since a sparse file may be as long as its agent likes.
  for (off_t at = 0; (at = std::min(next_data(first, at), next_data(second, at))) < size;) {
    const ssize_t count = pread(first.get(), mine.data(), mine.size(), at);
    if (count <= 0 || pread(second.get(), theirs.data(), count, at) != count ||
        mine.compare(0, count, theirs, 0, count) != 0) {
      return false;
    }
    at += count;
  }
  return true;
}

std::optional<LayeredFolder::Entry> IfContent(std::optional<LayeredFolder::Entry> entry) {
  return entry && (entry->is_file() || entry->is_symlink()) ? std::move(entry) : std::nullopt;
}

Result<bool> AreSame(const std::optional<LayeredFolder::Entry>& one,
                     const std::optional<LayeredFolder::Entry>& other) {
  if (!one || !other) return !one && !other;
  if (one->is_file() != other->is_file()) return false;
  if (one->is_file()) {
    if (((one->status.st_mode ^ other->status.st_mode) & S_IXUSR) != 0) return false;
    return HaveSameContent(*one, *other);
  }
  BH_ASSIGN(const std::string target, LayeredFolder::ReadLink(*one));
  BH_ASSIGN(const std::string other_target, LayeredFolder::ReadLink(*other));
  return target == other_target;
}

}  // namespace bulkhead::sandbox
