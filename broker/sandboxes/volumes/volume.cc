#include "broker/sandboxes/volumes/volume.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;

// For a volume that was last used by another kind of sandbox, or under another sandbox_uid.
Result<void> HandOver(const fs::path& root, uid_t uid, gid_t gid) {
  BH_TRY(WalkBottomUp(root, [&](int folder, const char* name, bool is_folder) -> Result<void> {
    struct stat status {};
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return {};
    // An agent that ran as root, without a sandbox, may have linked to a file of the host's.
    if (!is_folder && status.st_nlink > 1 && status.st_uid == 0) return {};
    if (fchownat(folder, name, uid, gid, AT_SYMLINK_NOFOLLOW) == 0) return {};
    return FailErrno("cannot give {} to user {}", Excerpt(name), uid);
  }));
  if (lchown(root.c_str(), uid, gid) == 0) return {};
  return FailErrno("cannot give a volume to user {} (the config file's sandbox_uid)", uid);
}

}  // namespace

Result<void> PrepareVolume(const Volume& volume, uid_t uid, gid_t gid) {
  BH_TRY(PrepareFolder(volume.workspace(), uid, gid));
  return PrepareFolder(volume.home(), uid, gid);
}

Result<void> PrepareFolder(const fs::path& part, uid_t uid, gid_t gid) {
  BH_TRY(MakeFolders(part));
  struct stat status {};
  if (lstat(part.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
    return Fail(Code::kFailed, "{} is not a folder; remove it", part.native());
  }
  if (status.st_uid != uid) BH_TRY(HandOver(part, uid, gid));
  if ((status.st_mode & S_IRWXU) != S_IRWXU) chmod(part.c_str(), status.st_mode | S_IRWXU);
  return {};
}

}  // namespace bulkhead::sandbox
