#pragma once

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

}  // namespace bulkhead::artifact
