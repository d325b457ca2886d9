#include "broker/sandboxes/imports/tree.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <vector>

#include "agentlink/artifact/files.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/imports/paths.h"
#include "broker/sandboxes/volumes/volume.h"

namespace bulkhead::imports {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRoot = ".";
constexpr mode_t kFolderBits = S_ISVTX | ACCESSPERMS;

using TreeSlot = std::optional<std::string>;
using MakeMissing = std::function<Result<void>(const std::string& place)>;

Error CannotChange(std::string_view verb, std::string_view name) {
  const int number = errno;
  return SystemError(number, Format("cannot {} {}", verb, Excerpt(name, 200)));
}

// The kind of what is at a place, or 0.
mode_t KindAt(int root, const std::string& place) {
  struct stat status {};
  if (fstatat(root, place.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return 0;
  return status.st_mode & S_IFMT;
}

// Walks `path` as the kernel would under chroot. What is missing is made, or ends the walk.
Result<TreeSlot> Resolve(int root, std::string_view path, const MakeMissing& make = nullptr) {
  std::vector<std::string> ahead = Split(path, '/');
  std::ranges::reverse(ahead);
  std::string here = kRoot;
  for (int symlinks = 0; !ahead.empty();) {
    const std::string part = std::move(ahead.back());
    ahead.pop_back();
    if (part == "..") here.resize(std::min(here.rfind('/'), here.size()));
    if (part == ".." || part == ".") continue;
    const std::string next = here + '/' + part;
    const mode_t kind = KindAt(root, next);
    if (kind != S_IFLNK) {
      if (kind == 0 && !make) return TreeSlot();
      if (kind == 0) BH_TRY(make(next));
      here = next;
      continue;
    }
    if (++symlinks > kMaxSymlinks) return SystemError(ELOOP, Excerpt(path, 200));
    std::array<char, PATH_MAX> buffer;
    const ssize_t length = readlinkat(root, next.c_str(), buffer.data(), buffer.size());
    if (length <= 0) return CannotChange("read", path);
    if (buffer[0] == '/') here = kRoot;
    const std::vector<std::string> target = Split(std::string_view(buffer.data(), length), '/');
    ahead.insert(ahead.end(), target.rbegin(), target.rend());
  }
  return TreeSlot(std::move(here));
}

struct Name {
  std::string folder;
  std::string last;  // Empty for the root.
};

Result<Name> ParseName(std::string_view text) {
  if (text.size() >= PATH_MAX) return SystemError(ENAMETOOLONG, Excerpt(text));
  Name name;
  for (std::string& part : Split(text, '/')) {
    if (part == "..") {
      return Fail(Code::kInvalid, "the name {} has \"..\", which could lead out of the root",
                  Excerpt(text, 200));
    }
    if (part == ".") continue;
    name.folder.append(name.last).push_back('/');
    name.last = std::move(part);
  }
  return name;
}

std::string PlaceIn(const std::string& folder, const std::string& last) {
  return last.empty() ? folder : folder + '/' + last;
}

std::array<timespec, 2> Times(timespec modified) { return {{{0, UTIME_OMIT}, modified}}; }

}  // namespace

Result<Fd> OpenInside(const fs::path& root, std::string_view name) {
  BH_ASSIGN(const Fd folder, Open(root, O_PATH | O_DIRECTORY));
  BH_ASSIGN(const TreeSlot place, Resolve(folder.get(), name));
  if (!place || KindAt(folder.get(), *place) != S_IFREG) {
    return Fail(Code::kNotFound, "it has no file {}", Excerpt(name, 200));
  }
  return artifact::OpenFileAt(folder.get(), place->c_str(), name);
}

Result<Tree> Tree::Create(const fs::path& folder, ImportMeter& meter) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return SystemError(error.value(), "cannot create " + folder.native());
  BH_ASSIGN(Fd root, Open(folder, O_RDONLY | O_DIRECTORY));
  Tree tree(folder, std::move(root), meter);
  BH_TRY(tree.Own(kRoot));
  BH_TRY(tree.AddFolder(kRoot, 0755));
  return tree;
}

Result<void> Tree::AddFolder(std::string_view name, mode_t mode) {
  BH_ASSIGN(const std::string place, MakeWayTo(name));
  mode = (mode & kFolderBits) | S_IRWXU;
  if (KindAt(root_.get(), place) != S_IFDIR) {
    BH_TRY(Clear(place));
    return MakeFolder(place, mode);
  }
  if (fchmodat(root_.get(), place.c_str(), mode, 0) != 0) return CannotChange("create", name);
  return meter_->Charge(place == kRoot ? 0 : 1, 0);
}

Result<void> Tree::AddFile(std::string_view name, mode_t mode, timespec modified,
                           const Fill& fill) {
  BH_ASSIGN(const std::string place, MakeRoomFor(name));
  const Fd file(openat(root_.get(), place.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return CannotChange("create", name);
  BH_TRY(fill(file.get()));
  if (fchmod(file.get(), (mode & ACCESSPERMS) | S_IRUSR) != 0 ||
      futimens(file.get(), Times(modified).data()) != 0) {
    return CannotChange("create", name);
  }
  return Own(place);
}

Result<void> Tree::AddSymlink(std::string_view name, const std::string& target, timespec modified) {
  BH_ASSIGN(const std::string place, MakeRoomFor(name));
  if (symlinkat(target.c_str(), root_.get(), place.c_str()) != 0 ||
      utimensat(root_.get(), place.c_str(), Times(modified).data(), AT_SYMLINK_NOFOLLOW) != 0) {
    return CannotChange("create", name);
  }
  return Own(place);
}

Result<void> Tree::AddHardLink(std::string_view name, std::string_view existing) {
  BH_ASSIGN(const std::string place, MakeWayTo(name));
  BH_TRY(meter_->Charge(1, 0));
  BH_ASSIGN(const TreeSlot before, Find(existing, false));
  if (before == place) return {};
  BH_TRY(Clear(place));
  BH_ASSIGN(const TreeSlot source, Find(existing, false));
  if (!source || KindAt(root_.get(), *source) == 0) {
    return Fail(Code::kInvalid, "{} is a hard link to {}, which is not in the root",
                Excerpt(name, 200), Excerpt(existing, 200));
  }
  if (linkat(root_.get(), source->c_str(), root_.get(), place.c_str(), 0) == 0) return {};
  return CannotChange("create the hard link", name);
}

Result<bool> Tree::Share(std::string_view name, const std::filesystem::path& file) {
  BH_ASSIGN(const std::string place, MakeRoomFor(name));
  return linkat(AT_FDCWD, file.c_str(), root_.get(), place.c_str(), 0) == 0;
}

Result<void> Tree::SetModified(std::string_view name, timespec modified) {
  BH_ASSIGN(const TreeSlot place, Find(name, false));
  if (place &&
      utimensat(root_.get(), place->c_str(), Times(modified).data(), AT_SYMLINK_NOFOLLOW) != 0) {
    return CannotChange("set the time of", name);
  }
  return {};
}

Result<void> Tree::Remove(std::string_view name) {
  BH_ASSIGN(const TreeSlot place, Find(name, false));
  return place ? Clear(*place) : Result<void>();
}

void Tree::BeginLayer() { new_.clear(); }

Result<void> Tree::WhiteOut(std::string_view name) {
  BH_ASSIGN(const TreeSlot place, Find(name, false));
  return place ? ClearOlder(*place) : Result<void>();
}

Result<void> Tree::WhiteOutContents(std::string_view folder) {
  BH_ASSIGN(const TreeSlot place, Find(folder, true));
  return place ? ClearOlderIn(*place) : Result<void>();
}

Result<TreeSlot> Tree::Find(std::string_view name, bool follow) const {
  BH_ASSIGN(const Name parsed, ParseName(name));
  if (follow) return Resolve(root_.get(), name);
  BH_ASSIGN(const TreeSlot folder, Resolve(root_.get(), parsed.folder));
  return folder ? TreeSlot(PlaceIn(*folder, parsed.last)) : TreeSlot();
}

Result<std::string> Tree::MakeWayTo(std::string_view name) {
  BH_ASSIGN(Name parsed, ParseName(name));
  if (!recent_ || recent_->first != parsed.folder) {
    const auto make = [this](const std::string& place) { return MakeFolder(place, 0755); };
    BH_ASSIGN(TreeSlot folder, Resolve(root_.get(), parsed.folder, make));
    recent_.emplace(std::move(parsed.folder), std::move(*folder));
  }
  std::string place = PlaceIn(recent_->second, parsed.last);
  MarkAsNew(place);
  return place;
}

Result<std::string> Tree::MakeRoomFor(std::string_view name) {
  BH_TRY(meter_->Charge(1, 0));
  BH_ASSIGN(std::string place, MakeWayTo(name));
  BH_TRY(Clear(place));
  return place;
}

Result<void> Tree::MakeFolder(const std::string& place, mode_t mode) {
  BH_TRY(meter_->Charge(1, 0));
  if (mkdirat(root_.get(), place.c_str(), 0700) != 0 ||
      fchmodat(root_.get(), place.c_str(), mode, 0) != 0) {
    return CannotChange("create", place);
  }
  return Own(place);
}

Result<void> Tree::Own(const std::string& place) {
  const ImportJob& job = meter_->job();
  if (fchownat(root_.get(), place.c_str(), job.uid, job.gid, AT_SYMLINK_NOFOLLOW) == 0) return {};
  return FailErrno("cannot give {} to user {}", Excerpt(place, 200), job.uid);
}

Result<void> Tree::Clear(const std::string& place) {
  if (place == kRoot) return Fail(Code::kInvalid, "an entry would replace the root itself");
  const mode_t kind = KindAt(root_.get(), place);
  if (kind == 0) return {};
  recent_.reset();
  if (kind == S_IFDIR) return sandbox::RemoveTree(folder_ / place);
  return unlinkat(root_.get(), place.c_str(), 0) == 0 ? Result<void>()
                                                      : CannotChange("replace", place);
}

Result<void> Tree::ClearOlder(const std::string& place) {
  BH_TRY(meter_->Advance());
  return new_.contains(std::hash<std::string_view>()(place)) ? ClearOlderIn(place) : Clear(place);
}

Result<void> Tree::ClearOlderIn(const std::string& place) {
  if (KindAt(root_.get(), place) != S_IFDIR) return {};
  BH_ASSIGN(Fd folder, artifact::OpenFolderAt(root_.get(), place.c_str(), place));
  BH_ASSIGN(const std::vector<std::string> names, artifact::ListFolder(folder.get(), place));
  folder.Reset();  // Or a deep tree would use up the descriptors.
  for (const std::string& name : names) BH_TRY(ClearOlder(PlaceIn(place, name)));
  return {};
}

void Tree::MarkAsNew(std::string_view place) {
  while (place != kRoot && new_.insert(std::hash<std::string_view>()(place)).second) {
    place = place.substr(0, place.rfind('/'));
  }
}

}  // namespace bulkhead::imports
