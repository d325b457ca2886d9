#pragma once

// Tells which of a tree's symlinks would lead outside the folder that the tree is unpacked into.

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "protocol/artifacts/manifest.h"

namespace bulkhead::artifact {

// A target is followed through the tree's other symlinks and those already in the folder. `..` may
// come only after real folders. After a symlink or a missing name it could lead anywhere, because a
// later fetch can put another symlink there, whereas no fetch replaces a folder.
class SymlinkCheck {
 public:
  // `manifest` is whole and valid. `existing` is the folder that the tree will be merged into, or
  // is not open if there is none.
  SymlinkCheck(std::string_view manifest, Fd existing);

  bool LeadsOutside(const ManifestEntry& symlink) const;

 private:
  // What a path will be once the tree is in place.
  struct Node {
    enum class Kind { kFolder, kSymlink, kOther, kUnreadable };

    Kind kind = Kind::kOther;
    std::string target;
    bool is_existing_folder = false;
  };

  Node Find(const std::string& path, bool in_existing_folder) const;
  Node FindExisting(const std::string& path) const;

  std::map<std::string, Node> tree_;
  Fd existing_;
};

}  // namespace bulkhead::artifact
