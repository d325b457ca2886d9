#include "broker/sandboxes/volumes/disk_usage.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <set>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/layered_folder.h"
#include "broker/sandboxes/volumes/volume.h"

namespace bulkhead::cgroups {
namespace {

// The unit of st_blocks, and the least that a file counts for: an empty one still takes an inode.
constexpr uint64_t kBlock = 512;

class DiskTally {
 public:
  explicit DiskTally(std::optional<Instant> since) : since_(since) {}

  const VolumeSize& size() const { return size_; }

  Result<void> AddVolume(const LayeredFolder& top) {
    Add(top.status(), top.fd(), "");
    return top.Walk(
        [&](const LayeredFolder& folder, const LayeredFolder::Entry& entry) -> Result<bool> {
          // The kernel's scratch space for overlays, which no agent reaches and nobody may change.
          if (folder.depth() == 0 && entry.name == sandbox::Volume{}.work()) return false;
          // What a fork began with is not of its writing.
          if (folder.depth() == 0 && entry.name == sandbox::Volume{}.base().folder) return false;
          if (entry.is_folder() && folder.depth() >= kDeepestFolder) {
            return Fail(Code::kTooLarge,
                        "its folders are nested over {} deep, which cannot be measured",
                        kDeepestFolder);
          }
          return Add(entry.status, entry.folder, entry.name.c_str());
        });
  }

  void AddDeletedFiles(pid_t pid, dev_t device) {
    const std::string path = Format("/proc/{}/fd/", pid);
    const Result<Fd> descriptors = Open(path, O_PATH | O_DIRECTORY);
    if (!descriptors) return;
    (void)ForEachName(descriptors->get(), path, [&](const char* name, unsigned char /*type*/) {
      struct stat status {};
      if (fstatat(descriptors->get(), name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
          status.st_nlink == 0 && (status.st_dev == device || IsOnOverlay(path + name))) {
        Add(status, descriptors->get(), name);
      }
      return Result<void>();
    });
  }

 private:
  // An overlay has device numbers of its own, and what is written to it is in the volume.
  static bool IsOnOverlay(const std::string& file) {
    struct statfs system {};
    return statfs(file.c_str(), &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC;
  }

  // A deleted file is named by its link in /proc, which is the only kind of link that is followed.
  bool IsNew(const struct stat& status, int folder, const char* name) const {
    if (!since_ || Instant(std::chrono::seconds(status.st_ctime + 1)) < *since_) return false;
    const int flags = AT_EMPTY_PATH | (status.st_nlink == 0 ? 0 : AT_SYMLINK_NOFOLLOW);
    struct statx times {};
    if (statx(folder, name, flags, STATX_BTIME, &times) != 0 || (times.stx_mask & STATX_BTIME) == 0)
      return false;
    return Instant(Duration(times.stx_btime.tv_sec * 1000 + times.stx_btime.tv_nsec / 1'000'000)) >=
           *since_;
  }

  // False if it has been counted, under another name or before it was moved. Only what is large
  // or has several names is remembered, which bounds the memory that a walk takes.
  bool Add(const struct stat& status, int folder, const char* name) {
    const uint64_t size = std::max<uint64_t>(status.st_blocks, 1) * kBlock;
    const bool may_recur = status.st_nlink != 1 || size >= kLarge;
    if (may_recur && !seen_.emplace(status.st_dev, status.st_ino).second) return false;
    size_.all = {size_.all.bytes + size, size_.all.files + 1};
    if (IsNew(status, folder, name))
      size_.created = {size_.created.bytes + size, size_.created.files + 1};
    return true;
  }

  static constexpr uint64_t kLarge = 128 * kBlock;

  std::optional<Instant> since_;
  VolumeSize size_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

Result<uint64_t> MeasureVolume(const fs::path& volume, const std::vector<pid_t>& processes,
                               ClosedFolders closed) {
  BH_ASSIGN(const VolumeSize size, MeasureVolume(volume, processes, closed, std::nullopt));
  return size.all.bytes;
}

Result<VolumeSize> MeasureVolume(const fs::path& volume, const std::vector<pid_t>& processes,
                                 ClosedFolders closed, std::optional<Instant> since) {
  const TreeAccess access{.opens_closed = closed == ClosedFolders::kOpenBriefly,
                          .skips = TreeAccess::Skips::kUnreadable,
                          .is_sorted = false};
  BH_ASSIGN(const LayeredFolder top, LayeredFolder::Open({volume}, access));
  if (!top.exists()) return VolumeSize{};
  DiskTally tally(since);
  BH_TRY(tally.AddVolume(top));
  for (const pid_t pid : processes) tally.AddDeletedFiles(pid, top.status().st_dev);
  return tally.size();
}

}  // namespace bulkhead::cgroups
