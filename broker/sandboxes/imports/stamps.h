#pragma once

// Remembers which originals a copy of a folder was made from, so that the next copy can share the
// files that have not changed.

#include <sys/stat.h>

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/result.h"

namespace bulkhead::imports {

// A text that changes whenever a file is written or replaced.
std::string Stamp(const struct stat& status);

// The stamp of each original, kept in a file beside the copy. The copy must never change.
class Stamps {
 public:
  // Empty if `copy` has none, or is not `owner`'s.
  static Stamps Of(const std::filesystem::path& copy, uid_t owner);

  // The copy's file `name`, if it was made from a file that was as `original` is.
  std::optional<std::filesystem::path> Unchanged(const std::string& name,
                                                 const struct stat& original) const;

  void Note(const std::string& name, const struct stat& original);
  Result<void> SaveBeside(const std::filesystem::path& copy) const;

 private:
  std::filesystem::path copy_;
  std::unordered_map<std::string, std::string> by_name_;
};

}  // namespace bulkhead::imports
