#include "base/fs/compare.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "base/units.h"

namespace bulkhead {

Result<std::vector<std::string>> NamesInEither(const LayeredFolder& one,
                                               const LayeredFolder& other) {
  BH_ASSIGN(const std::vector<std::string> first, one.Names());
  BH_ASSIGN(const std::vector<std::string> second, other.Names());
  std::vector<std::string> names;
  std::ranges::set_union(first, second, std::back_inserter(names));
  return names;
}

Result<bool> HaveSameContent(const LayeredFolder::Entry& one, const LayeredFolder::Entry& other) {
  const off_t size = one.status.st_size;
  if (size != other.status.st_size) return false;
  if (one.status.st_dev == other.status.st_dev && one.status.st_ino == other.status.st_ino) {
    return true;
  }
  BH_ASSIGN(const Fd first, one.OpenFile());
  BH_ASSIGN(const Fd second, other.OpenFile());
  const auto next_data = [&](const Fd& file, off_t from) {
    const off_t found = lseek(file.get(), from, SEEK_DATA);
    return found >= 0 ? found : errno == ENXIO ? size : from;
  };
  std::string mine(std::min<off_t>(size, 128 * kKiB), '\0');
  std::string theirs = mine;
  // Holes that both have are passed over, since a sparse file may be as long as its agent likes.
  for (off_t at = 0; (at = std::min(next_data(first, at), next_data(second, at))) < size;) {
    const ssize_t count = pread(first.get(), mine.data(), mine.size(), at);
    if (count <= 0 || pread(second.get(), theirs.data(), count, at) != count ||
        mine.compare(0, count, theirs, 0, count) != 0) {
      return false;
    }
    at += count;
  }
  return true;
}

LayeredFolder::MaybeEntry IfContent(LayeredFolder::MaybeEntry entry) {
  return entry && (entry->is_file() || entry->is_symlink()) ? std::move(entry) : std::nullopt;
}

Result<bool> AreSame(const LayeredFolder::MaybeEntry& one, const LayeredFolder::MaybeEntry& other) {
  if (!one || !other) return !one && !other;
  if (one->is_file() != other->is_file()) return false;
  if (one->is_file()) {
    if (((one->status.st_mode ^ other->status.st_mode) & S_IXUSR) != 0) return false;
    return HaveSameContent(*one, *other);
  }
  BH_ASSIGN(const std::string target, one->ReadLink());
  BH_ASSIGN(const std::string other_target, other->ReadLink());
  return target == other_target;
}

}  // namespace bulkhead
