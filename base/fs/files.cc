#include "base/fs/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"

namespace bulkhead {

Error Cannot(std::string_view verb, std::string_view shown) {
  const int number = errno;
  return SystemError(number, Format("cannot {} {}", verb, Printable(shown)));
}

std::string_view DescribeType(mode_t mode) {
  if (S_ISREG(mode)) return "a file";
  if (S_ISDIR(mode)) return "a folder";
  if (S_ISLNK(mode)) return "a symlink";
  if (S_ISFIFO(mode)) return "a FIFO";
  return S_ISSOCK(mode) ? "a socket" : "a device";
}

mode_t ModeAt(int folder, const char* name) {
  struct stat status {};
  return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 ? status.st_mode : 0;
}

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

Result<std::string> ReadLinkAt(int folder, const char* name, std::string_view shown) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlinkat(folder, name, target.data(), target.size());
  if (size < 0) return Cannot("read", shown);
  return std::string(target.data(), size);
}

Result<void> ForEachName(int folder, std::string_view shown, const NameVisitor& visit) {
  BH_ASSIGN(Fd own, OpenFolderAt(folder, ".", shown));
  const auto close = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> listing(fdopendir(own.get()));
  if (!listing) return Cannot("list", shown);
  own.Release();
  while (true) {
    errno = 0;
    const dirent* entry = readdir(listing.get());
    if (entry == nullptr) return errno == 0 ? Result<void>() : Cannot("list", shown);
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") BH_TRY(visit(entry->d_name, entry->d_type));
  }
}

Result<std::vector<std::string>> ListFolder(int folder, std::string_view shown) {
  std::vector<std::string> names;
  BH_TRY(ForEachName(folder, shown, [&](const char* name, unsigned char /*type*/) {
    names.emplace_back(name);
    return Result<void>();
  }));
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> NamesIn(const fs::path& folder) {
  const Result<Fd> opened = Open(folder, O_PATH | O_DIRECTORY);
  if (!opened) return {};
  Result<std::vector<std::string>> names = ListFolder(opened->get(), folder.native());
  return names ? std::move(*names) : std::vector<std::string>();
}

Result<void> MakeFolders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return SystemError(error.value(), "cannot create " + folder.native());
  return {};
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  const auto way = path.lexically_normal().lexically_relative(folder.lexically_normal());
  return !way.empty() && *way.begin() != "..";
}

}  // namespace bulkhead
