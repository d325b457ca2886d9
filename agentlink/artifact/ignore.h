#pragma once

// Matches paths against .gitignore files.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bulkhead::artifact {

// The patterns of one .gitignore, as gitignore(5) defines them.
class IgnoreList {
 public:
  static IgnoreList Parse(std::string_view text);

  void Add(std::string_view pattern);

  // Whether the last pattern that matches ignores the path, or nothing if none does. The path is
  // relative to the list's folder, and the folders on it are taken not to be ignored.
  std::optional<bool> Ignores(std::string_view path, bool is_folder) const;

 private:
  struct Pattern {
    std::vector<std::string> parts;  // A glob for each component.
    bool anchored = false;           // Otherwise its one part is for the base name.
    bool folders_only = false;
    bool negated = false;
  };

  std::vector<Pattern> patterns_;
};

// The ignore files that bear on one folder. A copy is cheap, and shares the lists.
class IgnoreStack {
 public:
  // Adds the patterns of a file that overrides the earlier ones. `folder` is absolute, and ends
  // with a slash.
  void Push(std::string_view patterns, std::string_view folder);

  // `path` is absolute, and lies in each folder that was pushed.
  bool Ignores(std::string_view path, bool is_folder) const;

 private:
  struct Level {
    IgnoreList list;
    size_t prefix = 0;  // The length of its folder's path.
    std::shared_ptr<const Level> outer;
  };

  std::shared_ptr<const Level> innermost_;
};

}  // namespace bulkhead::artifact
