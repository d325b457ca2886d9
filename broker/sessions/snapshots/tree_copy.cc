#include "broker/sessions/snapshots/tree_copy.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <map>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/volumes/layered_folder.h"

namespace bulkhead::snapshots {
namespace {

using sandbox::LayeredFolder;
using Entry = LayeredFolder::Entry;

bool LooksSame(const struct stat& one, const struct stat& other) {
  return one.st_mode == other.st_mode && one.st_uid == other.st_uid &&
         one.st_mtim.tv_sec == other.st_mtim.tv_sec && one.st_mtim.tv_nsec == other.st_mtim.tv_nsec;
}

bool CopyAttributes(int folder, const char* name, const struct stat& from) {
  const std::array times = {from.st_atim, from.st_mtim};
  return (geteuid() != 0 ||
          fchownat(folder, name, from.st_uid, from.st_gid, AT_SYMLINK_NOFOLLOW) == 0) &&
         (S_ISLNK(from.st_mode) || fchmodat(folder, name, from.st_mode & ALLPERMS, 0) == 0) &&
         utimensat(folder, name, times.data(), AT_SYMLINK_NOFOLLOW) == 0;
}

class Copier {
 public:
  // The same folder in each of the trees.
  struct Folders {
    Result<Folders> Enter(const std::string& name) const {
      Folders inner;
      BH_ASSIGN(inner.source, source.Enter(name));
      if (!inner.source.is_opaque()) {
        BH_ASSIGN(inner.beneath, beneath.Enter(name));
      }
      BH_ASSIGN(inner.earlier, earlier.Enter(name));
      return inner;
    }

    LayeredFolder source;
    LayeredFolder beneath;
    LayeredFolder earlier;
  };

  explicit Copier(const TreeCopy& copy) : copy_(copy) {}

  uint64_t copied() const { return copied_; }

  // NOLINTNEXTLINE(misc-no-recursion): LayeredFolder bounds the depth.
  Result<void> AddFolder(const Folders& from, int parent, const std::string& name,
                         const std::string& path) {
    if (mkdirat(parent, name.c_str(), 0700) != 0) return Unwritable(path);
    const Fd folder(openat(parent, name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder) return Unwritable(path);
    if (from.source.is_opaque() &&
        fsetxattr(folder.get(), sandbox::kOpaqueAttribute, "y", 1, 0) != 0) {
      return Unwritable(path);
    }
    BH_ASSIGN(const std::vector<std::string> names, from.source.Names());
    for (const std::string& inner : names) {
      if (copy_.stop.stop_requested()) return Error{Code::kCancelled, "it was cancelled"};
      const std::optional<Entry> entry = from.source.Find(inner);
      if (!entry) continue;
      const std::string inner_path = Format("{}/{}", path, inner);
      if (entry->is_folder()) {
        BH_ASSIGN(const Folders entered, from.Enter(inner));
        if (entered.source.exists()) BH_TRY(AddFolder(entered, folder.get(), inner, inner_path));
      } else if (entry->is_file()) {
        const Result<void> added = AddFile(from, *entry, folder.get(), inner_path);
        // A log may be cut back meanwhile.
        if (!added && from.source.Find(inner)) return added;
      } else {
        BH_TRY(AddOther(from, *entry, folder.get(), inner_path));
      }
    }
    if (!CopyAttributes(parent, name.c_str(), from.source.status())) return Unwritable(path);
    return {};
  }

 private:
  static Error Unwritable(const std::string& path) {
    return FailErrno("cannot write {}", Excerpt(path, 400));
  }

  // A link may be refused, as when a file has too many. It is then copied.
  Result<void> AddFile(const Folders& from, const Entry& entry, int to, const std::string& path) {
    const char* name = entry.name.c_str();
    const auto link = [&](int folder, const char* existing) {
      return linkat(folder, existing, to, name, 0) == 0;
    };
    if (entry.layer >= copy_.changing && link(entry.folder, name)) return {};
    if (entry.status.st_nlink > 1) {
      const auto [first, is_new] =
          linked_.try_emplace({entry.status.st_dev, entry.status.st_ino}, path);
      if (!is_new && link(AT_FDCWD, first->second.c_str())) return {};
    }
    const std::optional<Entry> old = from.earlier.Find(entry.name);
    if (old && LooksSame(old->status, entry.status)) {
      BH_ASSIGN(const bool is_same, HaveSameContent(*old, entry));
      if (is_same && link(old->folder, name)) return {};
    }
    BH_ASSIGN(const Fd source, LayeredFolder::OpenFile(entry));
    const Fd copy(openat(to, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!copy || !CopyContent(source.get(), copy.get(), entry.status.st_size) ||
        !CopyAttributes(to, name, entry.status)) {
      return Unwritable(path);
    }
    return {};
  }

  bool CopyContent(int from, int to, off_t size) {
    for (off_t at = 0; at < size;) {
      at = lseek(from, at, SEEK_DATA);
      if (at < 0 && errno == ENXIO) break;
      const off_t end = at < 0 ? at : lseek(from, at, SEEK_HOLE);
      if (end < 0 || lseek(to, at, SEEK_SET) < 0) return false;
      copied_ += end - at;
      while (at < end) {
        const size_t wanted = std::min<off_t>(end - at, 64 * kMiB);
        // The first shares blocks where the file system can, and the second works on any.
        ssize_t count = copy_file_range(from, &at, to, nullptr, wanted, 0);
        if (count < 0) count = sendfile(to, from, &at, wanted);
        if (count < 0) return false;
        if (count == 0) return ftruncate(to, size) == 0;
      }
    }
    return ftruncate(to, size) == 0;
  }

  Result<void> AddOther(const Folders& from, const Entry& entry, int to,
                        const std::string& path) const {
    const char* name = entry.name.c_str();
    const mode_t type = entry.status.st_mode & S_IFMT;
    if (entry.is_whiteout()) {
      // The kernel would list one that hides nothing.
      const std::optional<Entry> hidden = from.beneath.Find(entry.name);
      if (copy_.beneath && (!hidden || hidden->is_whiteout())) return {};
      if (mknodat(to, name, S_IFCHR, 0) == 0) return {};
      return Unwritable(path);
    }
    bool made = false;
    if (entry.is_symlink()) {
      BH_ASSIGN(const std::string target, LayeredFolder::ReadLink(entry));
      made = symlinkat(target.c_str(), to, name) == 0;
    } else if (type == S_IFIFO || type == S_IFSOCK) {
      made = mknodat(to, name, type | 0600, 0) == 0;
    } else {
      return {};
    }
    if (!made || !CopyAttributes(to, name, entry.status)) return Unwritable(path);
    return {};
  }

  const TreeCopy& copy_;
  uint64_t copied_ = 0;
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;  // Where each was first put.
};

}  // namespace

Result<uint64_t> CopyTree(const TreeCopy& copy, const std::filesystem::path& to) {
  Copier::Folders folders;
  BH_ASSIGN(folders.source, LayeredFolder::Open(copy.layers));
  if (!folders.source.exists()) return uint64_t{0};
  if (copy.beneath) {
    BH_ASSIGN(folders.beneath, LayeredFolder::Open(*copy.beneath));
  }
  BH_ASSIGN(folders.earlier, LayeredFolder::Open(copy.earlier));
  std::error_code ignored;  // The next step says what is wrong.
  std::filesystem::create_directories(to.parent_path(), ignored);
  Copier copier(copy);
  BH_TRY(copier.AddFolder(folders, AT_FDCWD, to, to));
  return copier.copied();
}

}  // namespace bulkhead::snapshots
