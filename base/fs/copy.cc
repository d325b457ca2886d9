#include "base/fs/copy.h"

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <map>

#include "base/format.h"
#include "base/fs/compare.h"
#include "base/fs/content.h"
#include "base/fs/folder_sink.h"
#include "base/fs/layered_folder.h"
#include "base/text.h"

namespace bulkhead {
namespace {

bool LooksSame(const struct stat& one, const struct stat& other) {
  return one.st_mode == other.st_mode && one.st_uid == other.st_uid &&
         one.st_mtim.tv_sec == other.st_mtim.tv_sec && one.st_mtim.tv_nsec == other.st_mtim.tv_nsec;
}

// The same folder in each of the trees that a copy reads.
struct CopySources {
  Result<CopySources> Enter(const std::string& name) const {
    CopySources inner;
    BH_ASSIGN(inner.source, source.Enter(name));
    if (beneath.exists() && !inner.source.IsOpaque()) {
      BH_ASSIGN(inner.beneath, beneath.Enter(name));
    }
    BH_ASSIGN(inner.earlier, earlier.Enter(name));
    return inner;
  }

  LayeredFolder source;
  LayeredFolder beneath;
  LayeredFolder earlier;
};

class TreeCopier {
 public:
  using Entry = LayeredFolder::Entry;
  enum class Keeps { kAll, kPermissions };

  TreeCopier(const TreeCopy& copy, fs::path top, Keeps keeps, FailureWording describe,
             mode_t folder_bits = S_IRWXU)
      : copy_(copy),
        top_(std::move(top)),
        keeps_(keeps),
        describe_(std::move(describe)),
        folder_bits_(folder_bits) {}

  uint64_t copied() const { return copied_; }

  Result<void> AddFolder(const CopySources& from, const FolderSink& parent, const std::string& name,
                         const std::string& path) {
    const struct stat& status = from.source.status();
    const bool keeps_all = keeps_ == Keeps::kAll;
    const Result<FolderSink> folder =
        parent.AddFolder(name, keeps_all ? S_IRWXU : (status.st_mode & ACCESSPERMS) | folder_bits_);
    if (!folder) return Written(folder.error(), path);
    if (keeps_all && from.source.IsOpaque()) BH_TRY(Written(folder->MarkOpaque(), path));
    BH_TRY(AddContents(from, *folder));
    return keeps_all ? Written(SetAttributes(folder->fd(), AttributesOf(status)), path)
                     : Result<void>();
  }

  Result<void> AddContents(const CopySources& from, const FolderSink& to) {
    return from.source.ForEach([&](const Entry& entry) -> Result<void> {
      if (copy_.stop.stop_requested()) return Error{Code::kCancelled, "it was cancelled"};
      const std::string path = from.source.path() + entry.name;
      if (entry.is_folder()) {
        BH_ASSIGN(const CopySources inner, from.Enter(entry.name));
        return inner.source.exists() ? AddFolder(inner, to, entry.name, path) : Result<void>();
      }
      if (!entry.is_file()) return AddOther(from, entry, to, path);
      const Result<void> added = AddFile(from, entry, to, path);
      // A file, such as a log's oldest part, may have been deleted meanwhile.
      return added || added.error().code != Code::kNotFound ? added : Result<void>();
    });
  }

 private:
  Result<void> Written(const Result<void>& result, const std::string& path) const {
    return result ? result : Reworded(result, describe_(path));
  }

  FileAttributes AttributesOf(const struct stat& status) const {
    FileAttributes attributes;
    if (!S_ISLNK(status.st_mode)) attributes.mode = status.st_mode & ALLPERMS;
    if (keeps_ == Keeps::kPermissions) return attributes;
    if (geteuid() == 0) attributes.owner = {status.st_uid, status.st_gid};
    attributes.accessed = status.st_atim;
    attributes.modified = status.st_mtim;
    return attributes;
  }

  // True if the file could be given as a hard link. One may be refused, as when a file has too
  // many.
  Result<bool> Link(const CopySources& from, const Entry& entry, const FolderSink& to,
                    const std::string& path) {
    const auto link = [&](int folder, const std::string& existing) {
      return to.AddHardLink(entry.name, folder, existing.c_str()).ok();
    };
    if (entry.layer >= copy_.changing && link(entry.folder, entry.name)) return true;
    if (entry.status.st_nlink > 1 && keeps_ == Keeps::kAll) {
      const auto [first, is_new] =
          first_copies_.try_emplace({entry.status.st_dev, entry.status.st_ino}, top_ / path);
      if (!is_new && link(AT_FDCWD, first->second)) return true;
    }
    BH_ASSIGN(const LayeredFolder::MaybeEntry old, from.earlier.Find(entry.name));
    if (!old || !LooksSame(old->status, entry.status)) return false;
    BH_ASSIGN(const bool is_same, HaveSameContent(*old, entry));
    return is_same && link(old->folder, entry.name);
  }

  Result<void> AddFile(const CopySources& from, const Entry& entry, const FolderSink& to,
                       const std::string& path) {
    BH_ASSIGN(const bool is_linked, Link(from, entry, to, path));
    if (is_linked) return {};
    BH_ASSIGN(const Fd source, entry.OpenFile());
    const Result<Fd> copy = to.AddFile(entry.name, S_IRUSR | S_IWUSR);
    if (!copy) return Written(copy.error(), path);
    Result<void> filled = Fill(copy->get(), source.get(), entry.status.st_size);
    if (filled) filled = SetAttributes(copy->get(), AttributesOf(entry.status));
    if (!filled) unlinkat(to.fd(), entry.name.c_str(), 0);
    return Written(filled, path);
  }

  Result<void> Fill(int to, int from, off_t size) {
    off_t written = 0;
    for (const auto& [start, end] : ExtentsOf(from, size)) {
      if (start == end) continue;
      if (lseek(from, start, SEEK_SET) < 0 ||
          (start != written && lseek(to, start, SEEK_SET) < 0)) {
        return FailErrno("cannot seek");
      }
      BH_ASSIGN(const uint64_t count, CopyBytes(from, to, "a file", end - start));
      copied_ += count;
      written = start + static_cast<off_t>(count);
    }
    // The file may end with a hole, or have shrunk meanwhile.
    if (written != size && ftruncate(to, size) != 0) return FailErrno("cannot set a file's size");
    return {};
  }

  Result<void> AddOther(const CopySources& from, const Entry& entry, const FolderSink& to,
                        const std::string& path) const {
    const mode_t type = entry.status.st_mode & S_IFMT;
    if (entry.is_whiteout()) {
      // The kernel would list a whiteout that hides nothing.
      BH_ASSIGN(const LayeredFolder::MaybeEntry hidden, from.beneath.Find(entry.name));
      if (copy_.beneath && (!hidden || hidden->is_whiteout())) return {};
      return Written(to.AddNode(entry.name, S_IFCHR), path);
    }
    if (entry.is_symlink()) {
      BH_ASSIGN(const std::string target, entry.ReadLink());
      BH_TRY(Written(to.AddSymlink(entry.name, target), path));
    } else if (type == S_IFIFO || type == S_IFSOCK) {
      BH_TRY(Written(to.AddNode(entry.name, type | S_IRUSR | S_IWUSR), path));
    } else {
      return {};
    }
    return Written(to.SetAttributesOf(entry.name, AttributesOf(entry.status)), path);
  }

  const TreeCopy& copy_;
  fs::path top_;
  Keeps keeps_;
  FailureWording describe_;
  mode_t folder_bits_;
  uint64_t copied_ = 0;
  // Where each file that has several names was first put.
  std::map<std::pair<dev_t, ino_t>, std::string> first_copies_;
};

}  // namespace

Result<uint64_t> CopyTree(const TreeCopy& copy, const fs::path& to) {
  CopySources from;
  BH_ASSIGN(from.source, LayeredFolder::Open(copy.layers));
  if (!from.source.exists()) return uint64_t{0};
  if (copy.beneath) {
    BH_ASSIGN(from.beneath, LayeredFolder::Open(*copy.beneath));
  }
  BH_ASSIGN(from.earlier, LayeredFolder::Open(copy.earlier));
  const FailureWording describe = [&](const std::string& path) {
    return "cannot write " + Excerpt((path.empty() ? to : to / path).native(), 400);
  };
  BH_ASSIGN(const FolderSink parent, Reworded(FolderSink::Create(to.parent_path()), describe("")));
  TreeCopier copier(copy, to, TreeCopier::Keeps::kAll, describe);
  BH_TRY(copier.AddFolder(from, parent, to.filename(), ""));
  return copier.copied();
}

Result<void> CopyInto(const fs::path& from, const fs::path& to, const FailureWording& describe,
                      mode_t folder_bits) {
  const TreeCopy copy{.layers = {from}, .changing = 1};
  BH_ASSIGN(LayeredFolder source, LayeredFolder::Open(copy.layers, {.deepest = PATH_MAX / 2}));
  if (!source.exists()) return SystemError(ENOENT, describe(""));
  BH_ASSIGN(const FolderSink folder,
            Reworded(FolderSink::Create(to, FolderSink::IfTaken::kReplace), describe("")));
  return TreeCopier(copy, to, TreeCopier::Keeps::kPermissions, describe, folder_bits)
      .AddContents({std::move(source)}, folder);
}

}  // namespace bulkhead
