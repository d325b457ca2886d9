#include "agentlink/artifact/digest_cache.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <sstream>

#include "base/fd.h"
#include "base/format.h"
#include "base/process.h"
#include "base/units.h"

namespace bulkhead::artifact {
namespace {

namespace fs = std::filesystem;

// A small folder is simply read. Opening a file counts as reading this much.
constexpr uint64_t kWorkOfAFile = 16 * kKiB;
constexpr uint64_t kWorthCaching = 2 * kMiB;

// A change can have the same time as the last only within a tick of the file system's clock.
constexpr uint64_t kSecond = 1'000'000'000;
constexpr uint64_t kFineTick = kSecond / 10;
constexpr uint64_t kCoarseTick = 2 * kSecond;

uint64_t Nanoseconds(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * kSecond + time.tv_nsec;
}

}  // namespace

DigestCache::Known DigestCache::Known::Of(const struct stat& status, const Digest& digest) {
  return {{status.st_ino, status.st_dev, static_cast<uint64_t>(status.st_size),
           Nanoseconds(status.st_mtim), Nanoseconds(status.st_ctim)},
          digest};
}

std::optional<DigestCache> DigestCache::For(const fs::path& folder) {
  const char* const home = std::getenv("HOME");
  if (home == nullptr || std::getenv("AGENTLINK_ENDPOINT") == nullptr) return std::nullopt;
  std::error_code error;
  const fs::path place = fs::weakly_canonical(fs::path(home) / ".cache/agentlink", error) / "";
  const std::string real = fs::canonical(folder, error) / "";
  if (!place.is_absolute() || place.native().starts_with(real)) return std::nullopt;
  // Folders share 16 files, which bounds the disk that they take.
  return DigestCache(place / Format("digests-1-{}", Sha256::Of(real).hex().front()));
}

// A read-only mount is the host's, whose mappings cannot be seen from here.
bool DigestCache::CanTrust(int folder) {
  constexpr auto kTrusted = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC});
  struct statfs disk {};
  return fstatfs(folder, &disk) == 0 && (disk.f_flags & ST_RDONLY) == 0 &&
         std::ranges::count(kTrusted, static_cast<uint32_t>(disk.f_type)) > 0;
}

std::optional<Digest> DigestCache::Find(const struct stat& status) {
  work_ += kWorkOfAFile + status.st_size;
  if (!begun_ && work_ >= kWorthCaching) Begin();
  const Known wanted = Known::Of(status, {});
  const auto found = std::ranges::lower_bound(old_, wanted.stamp, {}, &Known::stamp);
  if (found == old_.end() || found->stamp != wanted.stamp) return std::nullopt;
  return found->digest;
}

void DigestCache::Note(const struct stat& status, std::string_view name, const Digest& digest) {
  const uint64_t tick = status.st_ctim.tv_nsec == 0 ? kCoarseTick : kFineTick;
  if (!begun_ || Nanoseconds(status.st_ctim) + tick > *begun_) return;
  if (mapped_inodes_.contains(status.st_ino) || mapped_names_.contains(name)) return;
  noted_.push_back(Known::Of(status, digest));
}

// The file is the records as they are in memory, and then their SHA-256.
void DigestCache::Save() {
  if (noted_.empty()) return;
  std::ranges::sort(noted_, {}, &Known::stamp);
  std::string bytes(reinterpret_cast<const char*>(noted_.data()), noted_.size() * sizeof(Known));
  bytes += Sha256::Of(bytes).view();
  std::error_code ignored;
  fs::create_directories(file_.parent_path(), ignored);
  if (!ReplaceFile(file_, bytes, /*sync=*/false)) fs::remove(file_.native() + ".new", ignored);
}

void DigestCache::Begin() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  begun_ = Nanoseconds(now);
  ListSharedMappings();
  std::error_code ignored;
  if (!fs::is_regular_file(file_, ignored)) return;
  const Result<std::string> bytes = ReadFile(file_, kGiB);
  if (!bytes || bytes->size() % sizeof(Known) != Digest::kSize) return;
  const std::string_view records(bytes->data(), bytes->size() - Digest::kSize);
  if (records.empty() || !bytes->ends_with(Sha256::Of(records).view())) return;
  old_.resize(records.size() / sizeof(Known));
  std::memcpy(old_.data(), records.data(), records.size());
}

// Only the first write to a mapped page moves the file's times.
void DigestCache::ListSharedMappings() {
  for (const pid_t pid : ListProcesses()) {
    const Result<std::string> maps = ReadFile(Format("/proc/{}/maps", pid), 64 * kMiB);
    std::istringstream lines(maps ? *maps : "");
    for (std::string line; std::getline(lines, line);) {
      // "7f00-7f10 rw-s 00000000 fe:00 1234 /workspace/data"
      const size_t sharing = line.find(' ') + 4;
      if (sharing >= line.size() || line[sharing] != 's') continue;
      std::string skipped;
      uint64_t inode = 0;
      std::istringstream(line) >> skipped >> skipped >> skipped >> skipped >> inode;
      mapped_inodes_.insert(inode);
      mapped_names_.insert(line.substr(line.rfind('/') + 1));
    }
  }
}

}  // namespace bulkhead::artifact
