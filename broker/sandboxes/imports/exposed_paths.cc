#include "broker/sandboxes/imports/exposed_paths.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "broker/sandboxes/imports/paths.h"

namespace bulkhead::imports {
namespace {

namespace fs = std::filesystem;

constexpr auto kSystem = std::to_array<const char*>(
    {"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc/alternatives"});

// Where installers and package managers keep logins and index URLs, from an install's top.
constexpr auto kCredentials = std::to_array<const char*>({"pip.conf",
                                                          "etc/pip.conf",
                                                          ".pypirc",
                                                          "uv.toml",
                                                          "uv-receipt.toml",
                                                          "pipx_metadata.json",
                                                          ".condarc",
                                                          "condarc",
                                                          ".npmrc",
                                                          "etc/npmrc",
                                                          "npm/npmrc",
                                                          "lib/node_modules/npm/npmrc",
                                                          ".yarnrc",
                                                          ".yarnrc.yml",
                                                          "credentials",
                                                          "credentials.toml",
                                                          ".env",
                                                          ".envrc",
                                                          ".netrc",
                                                          ".git-credentials",
                                                          ".git/config"});

bool IsInAny(const fs::path& path, const auto& folders) {
  return std::ranges::any_of(folders, [&](const auto& folder) { return IsWithin(path, folder); });
}

}  // namespace

bool IsSystem(const fs::path& path) { return IsInAny(path, kSystem); }

Result<fs::path> ExposedPaths::Follow(const fs::path& path) {
  int symlinks = 0;
  return Follow(path, symlinks);
}

Result<fs::path> ExposedPaths::Follow(const fs::path& path, int& symlinks) {
  fs::path real = "/";
  for (const std::string& part : SplitSkippingEmpty(path.native(), '/')) {
    if (part == ".") continue;
    real = part == ".." ? real.parent_path() : real / part;
    std::error_code error;
    if (!fs::is_symlink(real, error)) continue;
    if (++symlinks > kMaxSymlinks) return SystemError(ELOOP, Printable(path.native()));
    BH_ASSIGN(const fs::path target, FollowOnce(real));
    BH_ASSIGN(real, Follow(target, symlinks));
  }
  return real;
}

Result<fs::path> ExposedPaths::FollowOnce(const fs::path& symlink) {
  std::error_code error;
  const fs::path target = fs::read_symlink(symlink, error);
  if (error) return SystemError(error.value(), "cannot read " + Printable(symlink.native()));
  symlinks_[symlink] = target;
  return symlink.parent_path() / target;
}

void ExposedPaths::Add(const fs::path& real) {
  if (IsSystem(real)) return;
  parts_.insert(real);
  for (const char* name : kCredentials) Mask(real / name);
  if (real.filename() != ".cargo") return;
  for (const char* name : {"config", "config.toml"}) Mask(real / name);
}

void ExposedPaths::Mask(const fs::path& file) {
  std::error_code error;
  if (const fs::path real = fs::canonical(file, error); IsFile(real)) masked_.insert(real);
}

void ExposedPaths::Merge(const ExposedPaths& other) {
  parts_.insert(other.parts_.begin(), other.parts_.end());
  symlinks_.insert(other.symlinks_.begin(), other.symlinks_.end());
  masked_.insert(other.masked_.begin(), other.masked_.end());
}

std::vector<std::string> ExposedPaths::Mounts() const {
  std::vector<std::string> mounts;
  for (const fs::path& part : parts_) {  // A folder comes right before what it holds.
    if (mounts.empty() || !IsWithin(part, mounts.back())) mounts.push_back(part);
  }
  return mounts;
}

void ExposedPaths::Fill(Tools& tools) const {
  tools.mounts = Mounts();
  for (const auto& [path, target] : symlinks_) {
    if (!IsSystem(path) && !IsInAny(path, tools.mounts)) tools.symlinks[path] = target;
  }
  for (const fs::path& file : masked_) {
    if (IsInAny(file, tools.mounts)) tools.masked.push_back(file);
  }
}

}  // namespace bulkhead::imports
