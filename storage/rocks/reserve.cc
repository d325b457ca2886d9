#include "storage/rocks/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/format.h"
#include "base/units.h"

namespace bulkhead::storage {

Result<Reserve> Reserve::Open(const std::filesystem::path& folder) {
  BH_ASSIGN(Fd file, bulkhead::Open(folder / "RESERVE", O_RDWR | O_CREAT));
  struct statvfs disk {};
  if (fstatvfs(file.get(), &disk) != 0) return FailErrno("cannot measure {}", folder.native());
  const uint64_t capacity = uint64_t{disk.f_blocks} * disk.f_frsize;
  return Reserve(std::move(file),
                 std::min(std::clamp(capacity / 8, 4 * kMiB, 32 * kMiB), capacity / 4));
}

bool Reserve::IsDiskNearlyFull() const { return Room() < 2 * size_; }

void Reserve::Release() {
  // Should this fail, so does the write that needs the room, and that is reported.
  std::ignore = ftruncate(file_.get(), 0);
}

void Reserve::Take() {
  const uint64_t room = Room();
  const uint64_t allowance = room > size_ / 2 ? size_ / 64 : 0;
  // A quota, or another writer, may leave less than the disk has.
  for (uint64_t size = std::min(size_, room - allowance); size > 0; size = size / 8 * 7) {
    if (posix_fallocate(file_.get(), 0, static_cast<off_t>(size)) == 0) return;
  }
}

uint64_t Reserve::Room() const {
  struct statvfs disk {};
  struct stat held {};
  if (fstatvfs(file_.get(), &disk) != 0 || fstat(file_.get(), &held) != 0) return 0;
  const uint64_t free_blocks = geteuid() == 0 ? disk.f_bfree : disk.f_bavail;
  return free_blocks * disk.f_frsize + held.st_size;
}

}  // namespace bulkhead::storage
