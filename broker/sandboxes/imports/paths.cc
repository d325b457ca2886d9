#include "broker/sandboxes/imports/paths.h"

#include <unistd.h>

#include <algorithm>

#include "base/fd.h"
#include "base/units.h"

namespace bulkhead::imports {

namespace fs = std::filesystem;

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) pieces.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return pieces;
}

std::string Trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t begin = text.find_first_not_of(kSpace);
  if (begin == std::string_view::npos) return {};
  return std::string(text.substr(begin, text.find_last_not_of(kSpace) + 1 - begin));
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return (path / "").native().starts_with((folder / "").native());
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

bool IsProgram(const fs::path& path) { return IsFile(path) && access(path.c_str(), X_OK) == 0; }

std::vector<std::string> NamesIn(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string TextOf(const fs::path& file) {
  if (!IsFile(file)) return {};
  Result<std::string> text = ReadFile(file, 16 * kMiB);
  return text ? std::move(*text) : std::string();
}

std::vector<fs::path> ProgramsOnPath(std::string_view name, std::string_view path) {
  std::vector<fs::path> programs;
  for (const std::string& folder : Split(path, ':')) {
    fs::path program = fs::path(folder) / name;
    if (program.is_absolute() && IsProgram(program)) programs.push_back(std::move(program));
  }
  return programs;
}

}  // namespace bulkhead::imports
