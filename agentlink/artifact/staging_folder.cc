#include "agentlink/artifact/staging_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"

namespace bulkhead::artifact {
namespace {

namespace fs = std::filesystem;

// A name in an open folder.
struct NameInFolder {
  mode_t mode() const { return ModeAt(folder, name); }

  int folder;
  const char* name;
};

Result<void> CheckGivesWay(mode_t old, bool to_folder, const std::string& shown) {
  if (old == 0 || S_ISLNK(old) || (to_folder ? S_ISDIR(old) : S_ISREG(old))) return {};
  return Fail(Code::kInvalid, "cannot replace {}, which is {}, with a {}; choose another path",
              Printable(shown), DescribeType(old), to_folder ? "folder" : "file");
}

enum class Pass { kCheck, kMove };

Result<void> Merge(Pass pass, NameInFolder from, NameInFolder to, const std::string& shown) {
  const mode_t old = to.mode();
  const bool is_folder = S_ISDIR(from.mode());
  BH_TRY(CheckGivesWay(old, is_folder, shown));
  if (S_ISDIR(old)) {
    BH_ASSIGN(const Fd source, OpenFolderAt(from.folder, from.name, shown));
    BH_ASSIGN(const Fd target, OpenFolderAt(to.folder, to.name, shown));
    BH_ASSIGN(const std::vector<std::string> names, ListFolder(source.get(), shown));
    for (const std::string& name : names) {
      BH_TRY(Merge(pass, {source.get(), name.c_str()}, {target.get(), name.c_str()},
                   fs::path(shown) / name));
    }
    return {};
  }
  if (pass == Pass::kCheck) {
    return faccessat(to.folder, ".", W_OK, 0) == 0 ? Result<void>() : Cannot("write", shown);
  }
  // A rename replaces a symlink with a file, but not with a folder.
  if (is_folder && old != 0 && unlinkat(to.folder, to.name, 0) != 0) {
    return Cannot("replace", shown);
  }
  if (renameat(from.folder, from.name, to.folder, to.name) != 0) return Cannot("write", shown);
  return {};
}

}  // namespace

Result<std::unique_ptr<StagingFolder>> StagingFolder::For(const fs::path& dest,
                                                          wire::ArtifactKind kind,
                                                          OnSymlink on_symlink) {
  if (dest.empty()) return Fail(Code::kInvalid, "the destination is empty; name a path");
  const mode_t old = ModeAt(AT_FDCWD, dest.c_str());
  const bool is_tree = kind == wire::ArtifactKind::kTree;
  if (!is_tree && (S_ISDIR(old) || !dest.has_filename())) {
    return Fail(Code::kInvalid, "the artifact is a file, and {} names a folder; name a file in it",
                Printable(dest.native()));
  }
  if (S_ISLNK(old) && on_symlink == OnSymlink::kRefuse) {
    return Fail(Code::kInvalid, "{} is a symlink; remove it, or name what it points to",
                Printable(dest.native()));
  }
  BH_TRY(CheckGivesWay(old, is_tree, dest));

  auto stage = std::make_unique<StagingFolder>();
  stage->dest_ = dest;
  // A folder that exists may be a mount point, or in one that cannot be written.
  const fs::path target = S_ISDIR(old)          ? dest / "."
                          : dest.has_filename() ? dest
                                                : dest.parent_path();
  const fs::path parent = target.has_parent_path() ? target.parent_path() : ".";
  BH_TRY(Reworded(MakeFolders(parent), "cannot make " + Printable(parent.native())));
  BH_ASSIGN(Fd opened, Open(parent, O_PATH | O_DIRECTORY));
  stage->parent_ = FolderSink(std::move(opened));
  stage->name_ = target.filename();
  stage->own_name_ = ".bulkhead-partial-" + RandomHex(8);
  BH_ASSIGN(stage->folder_, Reworded(stage->parent_.AddFolder(stage->own_name_, S_IRWXU),
                                     "cannot write " + Printable(stage->dest_)));
  return stage;
}

StagingFolder::~StagingFolder() {
  if (!own_name_.empty()) (void)RemoveTree(own_name_, parent_.fd());
}

Fd StagingFolder::OpenExisting() const {
  return Fd(openat(parent_.fd(), name_.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

Result<void> StagingFolder::Install() {
  const NameInFolder from{folder_.fd(), kItem};
  const NameInFolder to{parent_.fd(), name_.c_str()};
  BH_TRY(KeepPermissions());
  BH_TRY(Merge(Pass::kCheck, from, to, dest_));
  return Merge(Pass::kMove, from, to, dest_);
}

// As with cp, a private file stays private when another is copied over it.
Result<void> StagingFolder::KeepPermissions() const {
  const mode_t old = ModeAt(parent_.fd(), name_.c_str());
  const mode_t made = ModeAt(folder_.fd(), kItem);
  if (!S_ISREG(old) || !S_ISREG(made)) return {};
  const mode_t readers_execute = (old & 0444) >> 2;
  const mode_t mode = (old & 0777) | (made & readers_execute);
  return fchmodat(folder_.fd(), kItem, mode, 0) == 0 ? Result<void>() : Cannot("write", dest_);
}

}  // namespace bulkhead::artifact
