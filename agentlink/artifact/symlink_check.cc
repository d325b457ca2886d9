#include "agentlink/artifact/symlink_check.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <vector>
#include "base/fs/files.h"

namespace bulkhead::artifact {
namespace {

// Linux gives up after this many, so a longer chain or a loop leads nowhere.
constexpr int kMostSymlinksFollowed = 40;

// Puts the names of `path` on a stack, so that the first is taken first.
void PushNames(const std::filesystem::path& path, std::vector<std::string>& stack) {
  const auto first = stack.insert(stack.end(), path.begin(), path.end());
  std::reverse(first, stack.end());
}

}  // namespace

SymlinkCheck::SymlinkCheck(std::string_view manifest, Fd existing)
    : existing_(std::move(existing)) {
  ManifestReader reader;
  for (auto next = reader.Next(manifest); next && *next; next = reader.Next(manifest)) {
    ManifestEntry& entry = **next;
    Node& node = tree_[std::move(entry.path)];
    if (entry.type == ManifestEntry::Type::kFolder) node.kind = Node::Kind::kFolder;
    if (entry.type == ManifestEntry::Type::kSymlink)
      node = {Node::Kind::kSymlink, std::move(entry.target)};
  }
}

bool SymlinkCheck::LeadsOutside(const ManifestEntry& symlink) const {
  struct Folder {
    std::string prefix;
    bool exists = false;
  };
  std::vector<Folder> folders = {{"", static_cast<bool>(existing_)}};
  std::vector<std::string> names;
  PushNames(symlink.path, names);
  for (int followed = 0; !names.empty() && followed <= kMostSymlinksFollowed;) {
    const std::string name = std::move(names.back());
    names.pop_back();
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      folders.pop_back();
      if (folders.empty()) return true;
      continue;
    }
    const std::string path = folders.back().prefix + name;
    const Node node = Find(path, folders.back().exists);
    if (node.kind == Node::Kind::kFolder) {
      folders.push_back({path + '/', node.is_existing_folder});
      continue;
    }
    if (node.kind == Node::Kind::kUnreadable || std::ranges::count(names, "..") > 0) return true;
    if (node.kind == Node::Kind::kOther) return false;
    if (node.target.starts_with('/')) return true;
    PushNames(node.target, names);
    ++followed;
  }
  return false;
}

SymlinkCheck::Node SymlinkCheck::Find(const std::string& path, bool in_existing_folder) const {
  const auto arriving = tree_.find(path);
  if (arriving == tree_.end()) return in_existing_folder ? FindExisting(path) : Node();
  if (arriving->second.kind != Node::Kind::kFolder || !in_existing_folder) return arriving->second;
  // A folder is merged with a folder, and replaces a symlink.
  return {.kind = Node::Kind::kFolder, .is_existing_folder = FindExisting(path).is_existing_folder};
}

SymlinkCheck::Node SymlinkCheck::FindExisting(const std::string& path) const {
  struct stat status {};
  if (fstatat(existing_.get(), path.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return {errno == ENOENT ? Node::Kind::kOther : Node::Kind::kUnreadable};
  }
  if (S_ISDIR(status.st_mode)) return {.kind = Node::Kind::kFolder, .is_existing_folder = true};
  if (!S_ISLNK(status.st_mode)) return {};
  Result<std::string> target = ReadLinkAt(existing_.get(), path.c_str(), path);
  return target ? Node{Node::Kind::kSymlink, std::move(*target)} : Node{Node::Kind::kUnreadable};
}

}  // namespace bulkhead::artifact
