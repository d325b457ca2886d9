#include "base/fs/remove.h"

#include <dirent.h>
#include <unistd.h>

#include <optional>
#include <string>
#include <vector>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"

namespace bulkhead {
namespace {

// A folder between the top and the one that is open.
struct WalkLevel {
  dev_t device = 0;
  ino_t inode = 0;
  std::vector<std::string> folders;  // Not yet visited. The walk is inside the last.
};

// Moves `here` into a folder of `parent`, and visits everything there that is not a folder. Gives
// nothing if the folder is gone.
Result<std::optional<WalkLevel>> Descend(Fd& here, int parent, const std::string& name,
                                         const BottomUpVisitor& visit) {
  Fd folder(openat(parent, name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder && errno == ENOENT) return std::nullopt;
  struct stat status {};
  if (!folder || fstat(folder.get(), &status) != 0) {
    return FailErrno("cannot open {}", Excerpt(name));
  }
  if ((status.st_mode & S_IRWXU) != S_IRWXU) {
    chmod(ProcPathOf(folder).c_str(), status.st_mode | S_IRWXU);
  }
  WalkLevel level{status.st_dev, status.st_ino};
  BH_TRY(ForEachName(folder.get(), Excerpt(name), [&](const char* child, unsigned char type) {
    const bool is_folder =
        type == DT_UNKNOWN ? S_ISDIR(ModeAt(folder.get(), child)) : type == DT_DIR;
    if (!is_folder) return visit(folder.get(), child, false);
    level.folders.emplace_back(child);
    return Result<void>();
  }));
  here = std::move(folder);
  return level;
}

// If a folder has been moved meanwhile, its ".." may be outside the tree.
Result<void> Ascend(Fd& here, const WalkLevel& parent) {
  here = Fd(openat(here.get(), "..", O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct stat status {};
  if (!here || fstat(here.get(), &status) != 0) return FailErrno("cannot leave a folder");
  if (status.st_dev != parent.device || status.st_ino != parent.inode) {
    return Fail(Code::kFailed, "a folder was moved meanwhile");
  }
  return {};
}

Result<void> RemoveEntry(int folder, const char* name, bool is_folder) {
  if (unlinkat(folder, name, is_folder ? AT_REMOVEDIR : 0) == 0 || errno == ENOENT) return {};
  return FailErrno("{}", Excerpt(name));
}

}  // namespace

Result<void> WalkBottomUp(const fs::path& top, const BottomUpVisitor& visit, int parent) {
  Fd here;
  BH_ASSIGN(std::optional<WalkLevel> level, Descend(here, parent, top, visit));
  if (!level) return {};
  std::vector<WalkLevel> levels = {std::move(*level)};
  while (true) {
    if (!levels.back().folders.empty()) {
      BH_ASSIGN(level, Descend(here, here.get(), levels.back().folders.back(), visit));
      level ? levels.push_back(std::move(*level)) : levels.back().folders.pop_back();
      continue;
    }
    levels.pop_back();
    if (levels.empty()) return {};
    BH_TRY(Ascend(here, levels.back()));
    BH_TRY(visit(here.get(), levels.back().folders.back().c_str(), true));
    levels.back().folders.pop_back();
  }
}

Result<void> RemoveTree(const fs::path& path, int parent) {
  const mode_t mode = ModeAt(parent, path.c_str());
  if (mode == 0 && errno == ENOENT) return {};
  Result<void> removed = S_ISDIR(mode) ? WalkBottomUp(path, RemoveEntry, parent) : Result<void>();
  if (removed) removed = RemoveEntry(parent, path.c_str(), S_ISDIR(mode));
  if (removed) return {};
  Error error = removed.error();
  error.message = Format("cannot remove {}: {}", path.native(), error.message);
  return error;
}

Result<void> EmptyFolder(const fs::path& folder) { return WalkBottomUp(folder, RemoveEntry); }

}  // namespace bulkhead
