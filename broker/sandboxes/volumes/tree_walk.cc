#include "broker/sandboxes/volumes/tree_walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"

namespace bulkhead::sandbox {
namespace {

struct Level {
  dev_t device = 0;
  ino_t inode = 0;
  std::vector<std::string> folders;  // Not yet visited. The last is the one that we are in.
};

struct CloseListing {
  void operator()(DIR* listing) const { closedir(listing); }
};

bool IsFolder(int folder, const dirent& entry) {
  if (entry.d_type != DT_UNKNOWN) return entry.d_type == DT_DIR;
  struct stat status {};
  return fstatat(folder, entry.d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
         S_ISDIR(status.st_mode);
}

// Moves `here` into one of its folders, and visits all there that is not a folder. Fails with
// kNotFound if another walk has removed that folder.
Result<Level> Enter(Fd& here, const std::string& name, const EntryVisitor& visit) {
  Fd folder(openat(here ? here.get() : AT_FDCWD, name.c_str(),
                   O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder && errno == ENOENT) return Fail(Code::kNotFound, "{} is gone", Excerpt(name));
  struct stat status {};
  if (!folder || fstat(folder.get(), &status) != 0) {
    return FailErrno("cannot open {}", Excerpt(name));
  }
  const std::string path = Format("/proc/self/fd/{}", folder.get());
  if ((status.st_mode & S_IRWXU) != S_IRWXU) chmod(path.c_str(), status.st_mode | S_IRWXU);
  const std::unique_ptr<DIR, CloseListing> listing(opendir(path.c_str()));
  if (!listing) return FailErrno("cannot list {}", Excerpt(name));

  Level level{status.st_dev, status.st_ino};
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view child = entry->d_name;
    if (child == "." || child == "..") continue;
    if (IsFolder(folder.get(), *entry)) {
      level.folders.emplace_back(child);
    } else {
      BH_TRY(visit(folder.get(), entry->d_name, false));
    }
  }
  here = std::move(folder);
  return level;
}

Result<void> Leave(Fd& here, const Level& parent) {
  here = Fd(openat(here.get(), "..", O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct stat status {};
  if (!here || fstat(here.get(), &status) != 0) return FailErrno("cannot leave a folder");
  if (status.st_dev != parent.device || status.st_ino != parent.inode) {
    return Fail(Code::kFailed, "a folder was moved meanwhile");
  }
  return {};
}

}  // namespace

Result<void> WalkTree(const std::filesystem::path& root, const EntryVisitor& visit) {
  Fd here;
  std::vector<Level> levels;
  Result<Level> top = Enter(here, root, visit);
  if (!top) return top.error().code == Code::kNotFound ? Result<void>() : top.error();
  levels.push_back(std::move(*top));
  while (true) {
    if (!levels.back().folders.empty()) {
      Result<Level> level = Enter(here, levels.back().folders.back(), visit);
      if (!level && level.error().code != Code::kNotFound) return level.error();
      level ? levels.push_back(std::move(*level)) : levels.back().folders.pop_back();
      continue;
    }
    levels.pop_back();
    if (levels.empty()) return {};
    BH_TRY(Leave(here, levels.back()));
    BH_TRY(visit(here.get(), levels.back().folders.back().c_str(), true));
    levels.back().folders.pop_back();
  }
}

}  // namespace bulkhead::sandbox
