#include "base/fs/content.h"

#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/fs/files.h"
#include "base/units.h"

namespace bulkhead {

Result<uint64_t> ReadInto(const ByteSink& sink, int file, std::string_view shown, uint64_t limit,
                          uint64_t likely_size) {
  std::array<char, 64 * kKiB> buffer;
  uint64_t offset = 0;
  while (offset < limit) {
    const size_t wanted = std::min<uint64_t>(buffer.size(), limit - offset);
    const ssize_t count = pread(file, buffer.data(), wanted, static_cast<off_t>(offset));
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Cannot("read", shown);
    BH_TRY(sink({buffer.data(), static_cast<size_t>(count)}));
    offset += count;
    if (offset == likely_size && static_cast<size_t>(count) < wanted) break;
  }
  return offset;
}

Result<uint64_t> CopyBytes(int from, int to, std::string_view shown, uint64_t limit,
                           const std::function<Result<void>(uint64_t bytes)>& advance) {
  uint64_t copied = 0;
  // copy_file_range can share blocks, but works only within one file system. sendfile works on any.
  for (bool may_share = true; copied < limit;) {
    const size_t wanted = std::min(limit - copied, 32 * kMiB);
    const ssize_t count = may_share ? copy_file_range(from, nullptr, to, nullptr, wanted, 0)
                                    : sendfile(to, from, nullptr, wanted);
    if (count == 0) break;
    if (count > 0) {
      copied += count;
      if (advance) BH_TRY(advance(count));
    } else if (errno != EINTR && !std::exchange(may_share, false)) {
      return Cannot("copy", shown);
    }
  }
  return copied;
}

std::vector<FileExtent> ExtentsOf(int file, off_t size) {
  std::vector<FileExtent> extents;
  for (off_t at = 0; at < size; at = extents.back().end) {
    const off_t start = lseek(file, at, SEEK_DATA);
    if (start >= size || (start < 0 && errno == ENXIO)) break;
    const off_t end = start < 0 ? start : lseek(file, start, SEEK_HOLE);
    extents.push_back(end < 0 ? FileExtent{at, size} : FileExtent{start, std::min(end, size)});
  }
  extents.push_back({size, size});
  return extents;
}

}  // namespace bulkhead
