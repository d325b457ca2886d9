#include "agentlink/artifact/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::artifact {
namespace {

Result<uint64_t> ReadUpTo(const Sink& sink, int file, std::string_view shown, uint64_t limit,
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

}  // namespace

Result<Fd> OpenFolderAt(int folder, const char* name, std::string_view shown) {
  Fd fd(openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!fd) return Cannot("open", shown);
  return fd;
}

Result<Fd> OpenFileAt(int folder, const char* name, std::string_view shown) {
  Fd fd(openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!fd) return Cannot("open", shown);
  return fd;
}

Result<std::vector<std::string>> ListFolder(int folder, std::string_view shown) {
  BH_ASSIGN(Fd own, OpenFolderAt(folder, ".", shown));
  const auto close = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> listing(fdopendir(own.get()));
  if (!listing) return Cannot("list", shown);
  own.Release();
  std::vector<std::string> names;
  while (true) {
    errno = 0;
    const dirent* entry = readdir(listing.get());  // NOLINT(concurrency-mt-unsafe): its own stream
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return Cannot("list", shown);
  std::ranges::sort(names);
  return names;
}

Result<uint64_t> ReadInto(const Sink& sink, int file, std::string_view shown, uint64_t limit) {
  return ReadUpTo(sink, file, shown, limit, limit);
}

Result<uint64_t> ReadToEnd(const Sink& sink, int file, std::string_view shown,
                           uint64_t likely_size) {
  return ReadUpTo(sink, file, shown, UINT64_MAX, likely_size);
}

std::string_view DescribeType(mode_t mode) {
  if (S_ISREG(mode)) return "a file";
  if (S_ISDIR(mode)) return "a folder";
  if (S_ISLNK(mode)) return "a symlink";
  if (S_ISFIFO(mode)) return "a FIFO";
  return S_ISSOCK(mode) ? "a socket" : "a device";
}

Error Cannot(std::string_view verb, std::string_view shown) {
  const int number = errno;
  return SystemError(number, Format("cannot {} {}", verb, Printable(shown)));
}

}  // namespace bulkhead::artifact
