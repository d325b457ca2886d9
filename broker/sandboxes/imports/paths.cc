#include "broker/sandboxes/imports/paths.h"

#include "base/fd.h"
#include "base/units.h"

namespace bulkhead::imports {

std::string Trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t begin = text.find_first_not_of(kSpace);
  if (begin == std::string_view::npos) return {};
  return std::string(text.substr(begin, text.find_last_not_of(kSpace) + 1 - begin));
}

std::vector<fs::path> Upwards(fs::path folder) {
  std::vector<fs::path> folders = {folder};
  while (folder.has_relative_path()) folders.push_back(folder = folder.parent_path());
  return folders;
}

bool IsFile(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

bool IsFolder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

std::string TextOf(const fs::path& file) {
  if (!IsFile(file)) return {};
  Result<std::string> text = ReadFile(file, 16 * kMiB);
  return text ? std::move(*text) : std::string();
}

}  // namespace bulkhead::imports
