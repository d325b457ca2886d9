#include "broker/sandboxes/volumes/disk_usage.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <set>
#include <string_view>

#include "base/fd.h"
#include "base/format.h"
#include "broker/sandboxes/volumes/volume.h"

namespace bulkhead::cgroups {
namespace {

// The unit of st_blocks, and the least that a file counts for: an empty one still takes an inode.
constexpr uint64_t kBlock = 512;

struct CloseListing {
  void operator()(DIR* listing) const { closedir(listing); }
};
using OpenListing = std::unique_ptr<DIR, CloseListing>;

const char* NextName(const OpenListing& listing) {
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") return entry->d_name;
  }
  return nullptr;
}

class DiskTally {
 public:
  DiskTally(ClosedFolders closed, std::optional<Instant> since)
      : opens_folders_(closed == ClosedFolders::kOpenBriefly && geteuid() != 0), since_(since) {}

  const VolumeSize& size() const { return size_; }

  Result<void> AddFolder(int parent, const char* name, int depth) {  // NOLINT(misc-no-recursion)
    if (depth > kDeepestFolder) {
      return Fail(Code::kTooLarge, "its folders are nested over {} deep, which cannot be measured",
                  kDeepestFolder);
    }
    // By descriptor from here on, since the name may become a symlink.
    const Fd folder(openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status {};
    if (!folder || fstat(folder.get(), &status) != 0 || !Add(status, folder.get(), "")) return {};
    constexpr mode_t kReadable = S_IRUSR | S_IXUSR;
    const bool opens = opens_folders_ && (status.st_mode & kReadable) != kReadable;
    const std::string path = Format("/proc/self/fd/{}", folder.get());
    if (opens) chmod(path.c_str(), status.st_mode | kReadable);
    Result<void> result = AddEntries(OpenListing(opendir(path.c_str())), depth);
    if (opens) chmod(path.c_str(), status.st_mode);
    return result;
  }

  void AddDeletedFiles(pid_t pid, dev_t device) {
    const std::string descriptors = Format("/proc/{}/fd", pid);
    const OpenListing listing(opendir(descriptors.c_str()));
    while (const char* name = NextName(listing)) {
      struct stat status {};
      if (fstatat(dirfd(listing.get()), name, &status, 0) != 0) continue;
      if (!S_ISREG(status.st_mode) || status.st_nlink > 0) continue;
      if (status.st_dev == device || IsOnOverlay(descriptors + '/' + name))
        Add(status, dirfd(listing.get()), name);
    }
  }

 private:
  Result<void> AddEntries(const OpenListing& listing, int depth) {  // NOLINT(misc-no-recursion)
    while (const char* name = NextName(listing)) {
      struct stat status {};
      if (fstatat(dirfd(listing.get()), name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
      // The kernel's scratch space for overlays, which no agent reaches and nobody may change.
      if (depth == 0 && name == sandbox::Volume{}.work()) continue;
      // What a fork began with is not of its writing.
      if (depth == 0 && name == sandbox::Volume{}.base().folder) continue;
      if (S_ISDIR(status.st_mode)) {
        BH_TRY(AddFolder(dirfd(listing.get()), name, depth + 1));
      } else {
        Add(status, dirfd(listing.get()), name);
      }
    }
    return {};
  }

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

  bool opens_folders_;
  std::optional<Instant> since_;
  VolumeSize size_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

Result<uint64_t> MeasureVolume(const std::filesystem::path& volume,
                               const std::vector<pid_t>& processes, ClosedFolders closed) {
  BH_ASSIGN(const VolumeSize size, MeasureVolume(volume, processes, closed, std::nullopt));
  return size.all.bytes;
}

Result<VolumeSize> MeasureVolume(const std::filesystem::path& volume,
                                 const std::vector<pid_t>& processes, ClosedFolders closed,
                                 std::optional<Instant> since) {
  struct stat status {};
  if (stat(volume.c_str(), &status) != 0) return VolumeSize{};
  DiskTally tally(closed, since);
  BH_TRY(tally.AddFolder(AT_FDCWD, volume.c_str(), 0));
  for (const pid_t pid : processes) tally.AddDeletedFiles(pid, status.st_dev);
  return tally.size();
}

}  // namespace bulkhead::cgroups
