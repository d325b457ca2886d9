#pragma once

// Collects what is wrong with a topology file, by line and column.

#include <compare>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/format.h"
#include "base/path.h"
#include "base/result.h"

namespace bulkhead::topologies {

// The search for problems stops at this many, which bounds its cost.
inline constexpr size_t kMostProblems = 200;

// Lines and columns count from 1, and a column counts characters.
struct SourceLocation {
  uint32_t line = 1;
  uint32_t column = 1;

  // Returns the location after `passed`, which is UTF-8 text that starts at this location.
  SourceLocation After(std::string_view passed) const;

  auto operator<=>(const SourceLocation&) const = default;
};

class Problems {
 public:
  // A repeated problem counts once, since an alias or a default is read wherever it is used.
  void Add(SourceLocation position, std::string message);

  template <class... Args>
  void Report(SourceLocation position, fmt::format_string<const Args&...> format,
              const Args&... arguments) {
    Add(position, Format(format, arguments...));
  }

  bool empty() const { return found_.empty(); }
  bool full() const { return found_.size() == kMostProblems; }

  // The error has a line for each problem, in the file's order: "file:line:column: message".
  Error ToError(const fs::path& file) const;

 private:
  std::set<std::pair<SourceLocation, std::string>> found_;
};

}  // namespace bulkhead::topologies
