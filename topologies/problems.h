#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/format.h"
#include "base/result.h"

namespace bulkhead::topologies {

// More than anyone reads. The search for problems stops here, which bounds its cost.
inline constexpr size_t kMostProblems = 200;

// Both count from 1, and a column counts characters.
struct SourceLocation {
  uint32_t line = 1;
  uint32_t column = 1;

  // Where the text that follows `passed` starts, when that is UTF-8 and starts here.
  SourceLocation After(std::string_view passed) const;

  auto operator<=>(const SourceLocation&) const = default;
};

// What is wrong with one file.
class Problems {
 public:
  // A repeat counts once, since an alias or a default is read wherever it is used.
  void Add(SourceLocation position, std::string message);

  template <class... Args>
  void Report(SourceLocation position, fmt::format_string<const Args&...> format,
              const Args&... arguments) {
    Add(position, Format(format, arguments...));
  }

  bool empty() const { return found_.empty(); }
  bool full() const { return found_.size() == kMostProblems; }

  // One line each, in the file's order: "file:line:column: message".
  Error ToError(const std::filesystem::path& file) const;

 private:
  std::set<std::pair<SourceLocation, std::string>> found_;
};

}  // namespace bulkhead::topologies
