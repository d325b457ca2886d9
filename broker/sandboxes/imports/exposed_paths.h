#pragma once

// Gathers the parts of the host's file system that a sandbox is to see for its `tools`.

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/result.h"
#include "broker/sandboxes/imports/tools.h"

namespace bulkhead::imports {

// Each part is seen at its own path.
class ExposedPaths {
 public:
  // Gives `path` without symlinks. The symlinks on its way will be in the sandbox too.
  Result<std::filesystem::path> Follow(const std::filesystem::path& path);
  // Gives a symlink's target, as an absolute path. The symlink will be in the sandbox too.
  Result<std::filesystem::path> FollowOnce(const std::filesystem::path& symlink);

  // `real` has no symlinks. The files in it that are known to hold credentials are masked.
  void Add(const std::filesystem::path& real);
  void Mask(const std::filesystem::path& file);
  void Merge(const ExposedPaths& other);

  std::vector<std::string> Mounts() const;
  // Sets `mounts`, `symlinks` and `masked`.
  void Fill(Tools& tools) const;

 private:
  Result<std::filesystem::path> Follow(const std::filesystem::path& path, int& symlinks);

  std::set<std::filesystem::path> parts_;
  std::map<std::string, std::string> symlinks_;
  std::set<std::filesystem::path> masked_;
};

// Whether a sandbox on the host's system has that path already.
bool IsSystem(const std::filesystem::path& path);

}  // namespace bulkhead::imports
