#include "agentlink/artifact/unpack.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/parallel.h"
#include "base/path.h"
#include "base/text.h"

namespace bulkhead::artifact {
namespace {

// Linux gives up after this many, so a longer chain or a loop leads nowhere.
constexpr int kMostSymlinksFollowed = 40;

// Puts the names of `path` on a stack, so that the first is taken first.
void PushNames(const fs::path& path, std::vector<std::string>& stack) {
  const auto first = stack.insert(stack.end(), path.begin(), path.end());
  std::reverse(first, stack.end());
}

// A name in an open folder.
struct NameInFolder {
  mode_t mode() const { return ModeAt(folder, name); }

  int folder;
  const char* name;
};

Result<void> CheckGivesWay(mode_t old, bool to_folder, const std::string& shown) {
  if (old == 0 || S_ISLNK(old) || (to_folder ? S_ISDIR(old) : S_ISREG(old))) return {};
  return Fail(Code::kInvalid, "cannot replace {}, which is {}, with a {}; choose another path",
              Printable(shown), DescribeType(old), to_folder ? "folder" : "file");
}

enum class Pass { kCheck, kMove };

Result<void> Merge(Pass pass, NameInFolder from, NameInFolder to, const std::string& shown) {
  const mode_t old = to.mode();
  const bool is_folder = S_ISDIR(from.mode());
  BH_TRY(CheckGivesWay(old, is_folder, shown));
  if (S_ISDIR(old)) {
    BH_ASSIGN(const Fd source, OpenFolderAt(from.folder, from.name, shown));
    BH_ASSIGN(const Fd target, OpenFolderAt(to.folder, to.name, shown));
    BH_ASSIGN(const std::vector<std::string> names, ListFolder(source.get(), shown));
    for (const std::string& name : names) {
      BH_TRY(Merge(pass, {source.get(), name.c_str()}, {target.get(), name.c_str()},
                   fs::path(shown) / name));
    }
    return {};
  }
  if (pass == Pass::kCheck) {
    return faccessat(to.folder, ".", W_OK, 0) == 0 ? Result<void>() : Cannot("write", shown);
  }
  // A rename replaces a symlink with a file, but not with a folder.
  if (is_folder && old != 0 && unlinkat(to.folder, to.name, 0) != 0) {
    return Cannot("replace", shown);
  }
  if (renameat(from.folder, from.name, to.folder, to.name) != 0) return Cannot("write", shown);
  return {};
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

std::string DescribeLeftOut(const LeftOutSymlink& symlink, const fs::path& dest) {
  return Format("left out the symlink {} -> {}, which could lead outside {}",
                Printable((dest / symlink.path).native()), Printable(symlink.target),
                Printable(dest.native()));
}

ArtifactUnpacker::ArtifactUnpacker(StagingFolder& stage, const Digest& digest,
                                   wire::ArtifactKind kind, uint64_t stream_length, bool executable,
                                   GetOptions options)
    : stage_(stage),
      digest_(digest),
      is_tree_(kind == wire::ArtifactKind::kTree),
      options_(std::move(options)) {
  if (is_tree_) return;
  entry_ = {.type = executable ? ManifestEntry::Type::kExecutable : ManifestEntry::Type::kFile,
            .digest = digest,
            .size = stream_length};
}

Result<void> ArtifactUnpacker::Write(std::string_view bytes) {
  if (!begun_) {
    if (is_tree_) BH_TRY(ReadManifest(bytes));
    if (is_tree_ && !checker_.ended()) return {};
    begun_ = true;
    BH_TRY(Make(stage_.folder(), StagingFolder::kItem));
    BH_TRY(Advance());
  }
  while (!bytes.empty()) {
    if (!file_) return Mismatch();
    const std::string_view part = bytes.substr(0, lacking_);
    Result<void> written;
    InParallel(
        part.size(), [&] { written = WriteAll(file_.get(), part); }, [&] { hash_.Add(part); });
    if (!written) {
      return Fail(written.error().code, "{}: {}", Printable(Shown()), written.error().message);
    }
    lacking_ -= part.size();
    bytes.remove_prefix(part.size());
    BH_TRY(Advance());
  }
  return {};
}

Result<void> ArtifactUnpacker::Finish() {
  BH_TRY(Write({}));
  if (!begun_ || file_) return Mismatch();
  folders_.clear();
  BH_TRY(stage_.Install());
  for (const LeftOutSymlink& symlink : left_out_) {
    if (options_.on_left_out) {
      options_.on_left_out(symlink);
    } else {
      std::fprintf(stderr, "warning: %s\n", DescribeLeftOut(symlink, stage_.dest()).c_str());
    }
  }
  return {};
}

Result<void> ArtifactUnpacker::ReadManifest(std::string_view& bytes) {
  const std::string_view all = bytes;
  while (!bytes.empty() && !checker_.ended()) BH_TRY(checker_.Next(bytes));
  manifest_ += all.substr(0, all.size() - bytes.size());
  if (checker_.ended() && TreeDigest(Sha256::Of(manifest_)) != digest_) return Mismatch();
  unread_ = manifest_;
  return {};
}

// Makes entries until one lacks content, or there are no more.
Result<void> ArtifactUnpacker::Advance() {
  while (lacking_ == 0) {
    if (file_) {
      if (hash_.Finish() != entry_.digest) return Mismatch();
      if (close(file_.Release()) != 0) return Cannot("write", Shown());
    }
    BH_ASSIGN(std::optional<ManifestEntry> next, reader_.Next(unread_));
    if (!next) break;
    entry_ = std::move(*next);
    folders_.resize(entry_.depth() + 1);
    BH_TRY(Make(folders_.back(), entry_.name()));
  }
  return {};
}

Result<void> ArtifactUnpacker::Make(const FolderSink& folder, const char* name) {
  if (entry_.is_file()) {
    const mode_t mode = entry_.type == ManifestEntry::Type::kExecutable ? 0777 : 0666;
    Result<Fd> file = folder.AddFile(name, mode);
    if (!file) return Unwritable("write", file.error());
    file_ = std::move(*file);
    lacking_ = entry_.size;
  } else if (entry_.type == ManifestEntry::Type::kSymlink) {
    return MakeSymlink(folder, name);
  } else {
    Result<FolderSink> made = folder.AddFolder(name, 0777);
    if (!made) return Unwritable("make", made.error());
    folders_.push_back(std::move(*made));
  }
  return {};
}

Result<void> ArtifactUnpacker::MakeSymlink(const FolderSink& folder, const char* name) {
  if (!options_.unsafe_symlinks) {
    if (!symlink_check_) symlink_check_.emplace(manifest_, stage_.OpenExisting());
    if (symlink_check_->LeadsOutside(entry_)) {
      left_out_.push_back({entry_.path, entry_.target});
      return {};
    }
  }
  const Result<void> made = folder.AddSymlink(name, entry_.target);
  return made ? made : Unwritable("make", made.error());
}

Error ArtifactUnpacker::Unwritable(std::string_view verb, const Error& error) const {
  return Reworded(error, Format("cannot {} {}", verb, Printable(Shown())));
}

Error ArtifactUnpacker::Mismatch() const {
  return Fail(Code::kStorage, "what arrived for {} does not match {}; put the artifact again",
              Printable(Shown()), digest_.ref());
}

std::string ArtifactUnpacker::Shown() const {
  return entry_.path.empty() ? stage_.dest() : stage_.dest() + '/' + entry_.path;
}

Result<std::unique_ptr<StagingFolder>> StagingFolder::For(const fs::path& dest,
                                                          wire::ArtifactKind kind,
                                                          OnSymlink on_symlink) {
  if (dest.empty()) return Fail(Code::kInvalid, "the destination is empty; name a path");
  const mode_t old = ModeAt(AT_FDCWD, dest.c_str());
  const bool is_tree = kind == wire::ArtifactKind::kTree;
  if (!is_tree && (S_ISDIR(old) || !dest.has_filename())) {
    return Fail(Code::kInvalid, "the artifact is a file, and {} names a folder; name a file in it",
                Printable(dest.native()));
  }
  if (S_ISLNK(old) && on_symlink == OnSymlink::kRefuse) {
    return Fail(Code::kInvalid, "{} is a symlink; remove it, or name what it points to",
                Printable(dest.native()));
  }
  BH_TRY(CheckGivesWay(old, is_tree, dest));

  auto stage = std::make_unique<StagingFolder>();
  stage->dest_ = dest;
  // A folder that exists may be a mount point, or in one that cannot be written.
  const fs::path target = S_ISDIR(old)          ? dest / "."
                          : dest.has_filename() ? dest
                                                : dest.parent_path();
  const fs::path parent = target.has_parent_path() ? target.parent_path() : ".";
  BH_TRY(Reworded(MakeFolders(parent), "cannot make " + Printable(parent.native())));
  BH_ASSIGN(Fd opened, Open(parent, O_PATH | O_DIRECTORY));
  stage->parent_ = FolderSink(std::move(opened));
  stage->name_ = target.filename();
  stage->own_name_ = ".bulkhead-partial-" + RandomHex(8);
  BH_ASSIGN(stage->folder_, Reworded(stage->parent_.AddFolder(stage->own_name_, S_IRWXU),
                                     "cannot write " + Printable(stage->dest_)));
  return stage;
}

StagingFolder::~StagingFolder() {
  if (!own_name_.empty()) (void)RemoveTree(own_name_, parent_.fd());
}

Fd StagingFolder::OpenExisting() const {
  return Fd(openat(parent_.fd(), name_.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

Result<void> StagingFolder::Install() {
  const NameInFolder from{folder_.fd(), kItem};
  const NameInFolder to{parent_.fd(), name_.c_str()};
  BH_TRY(KeepPermissions());
  BH_TRY(Merge(Pass::kCheck, from, to, dest_));
  return Merge(Pass::kMove, from, to, dest_);
}

// As with cp, a private file stays private when another is copied over it.
Result<void> StagingFolder::KeepPermissions() const {
  const mode_t old = ModeAt(parent_.fd(), name_.c_str());
  const mode_t made = ModeAt(folder_.fd(), kItem);
  if (!S_ISREG(old) || !S_ISREG(made)) return {};
  const mode_t readers_execute = (old & 0444) >> 2;
  const mode_t mode = (old & 0777) | (made & readers_execute);
  return fchmodat(folder_.fd(), kItem, mode, 0) == 0 ? Result<void>() : Cannot("write", dest_);
}

}  // namespace bulkhead::artifact
