#include "broker/sandboxes/imports/root_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <vector>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/sandboxes/imports/paths.h"

namespace bulkhead::imports {
namespace {

constexpr const char* kRoot = ".";
constexpr mode_t kFolderBits = S_ISVTX | ACCESSPERMS;

using MaybePlace = std::optional<std::string>;
using MakeMissing = std::function<Result<void>(const std::string& place)>;

std::string CannotText(std::string_view verb, std::string_view name) {
  return Format("cannot {} {}", verb, Excerpt(name, 200));
}

Error CannotChange(std::string_view verb, std::string_view name) {
  const int number = errno;
  return SystemError(number, CannotText(verb, name));
}

template <class T>
Result<T> Created(Result<T> result, std::string_view name) {
  return result ? std::move(result) : Reworded(std::move(result), CannotText("create", name));
}

std::string LastPartOf(const std::string& place) { return place.substr(place.rfind('/') + 1); }

// The kind of what is at a place, or 0.
mode_t KindAt(int root, const std::string& place) { return ModeAt(root, place.c_str()) & S_IFMT; }

// Walks `path` as the kernel would under chroot. What is missing is made, or ends the walk.
Result<MaybePlace> Resolve(int root, std::string_view path, const MakeMissing& make = nullptr) {
  std::vector<std::string> ahead = SplitSkippingEmpty(path, '/');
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
      if (kind == 0 && !make) return MaybePlace();
      if (kind == 0) BH_TRY(make(next));
      here = next;
      continue;
    }
    if (++symlinks > kMaxSymlinks) return SystemError(ELOOP, Excerpt(path, 200));
    BH_ASSIGN(const std::string text,
              Reworded(ReadLinkAt(root, next.c_str(), path), CannotText("read", path)));
    if (text.starts_with('/')) here = kRoot;
    const std::vector<std::string> target = SplitSkippingEmpty(text, '/');
    ahead.insert(ahead.end(), target.rbegin(), target.rend());
  }
  return MaybePlace(std::move(here));
}

struct EntryName {
  std::string folder;
  std::string last;  // Empty for the root.
};

Result<EntryName> ParseName(std::string_view text) {
  if (text.size() >= PATH_MAX) return SystemError(ENAMETOOLONG, Excerpt(text));
  EntryName name;
  for (std::string& part : SplitSkippingEmpty(text, '/')) {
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

}  // namespace

Result<Fd> OpenInside(const fs::path& root, std::string_view name) {
  BH_ASSIGN(const Fd folder, Open(root, O_PATH | O_DIRECTORY));
  BH_ASSIGN(const MaybePlace place, Resolve(folder.get(), name));
  if (!place || KindAt(folder.get(), *place) != S_IFREG) {
    return Fail(Code::kNotFound, "it has no file {}", Excerpt(name, 200));
  }
  return OpenFileAt(folder.get(), place->c_str(), name);
}

Result<RootWriter> RootWriter::Create(const fs::path& folder, ImportMeter& meter) {
  BH_TRY(MakeFolders(folder));
  BH_ASSIGN(Fd root, Open(folder, O_RDONLY | O_DIRECTORY));
  RootWriter tree(folder, std::move(root), meter);
  BH_TRY(tree.Own(kRoot));
  BH_TRY(tree.AddFolder(kRoot, 0755));
  return tree;
}

Result<void> RootWriter::AddFolder(std::string_view name, mode_t mode) {
  BH_ASSIGN(const std::string place, MakeWayTo(name));
  mode = (mode & kFolderBits) | S_IRWXU;
  if (KindAt(root_.get(), place) != S_IFDIR) {
    BH_TRY(Clear(place));
    return MakeFolder(parent_, place, mode);
  }
  if (fchmodat(root_.get(), place.c_str(), mode, 0) != 0) return CannotChange("create", name);
  return meter_->Charge(place == kRoot ? 0 : 1, 0);
}

Result<void> RootWriter::AddFile(std::string_view name, mode_t mode, timespec modified,
                                 const Fill& fill) {
  BH_ASSIGN(const std::string place, MakeRoomFor(name));
  BH_ASSIGN(const Fd file, Created(parent_.AddFile(LastPartOf(place), S_IRUSR | S_IWUSR), name));
  BH_TRY(fill(file.get()));
  const FileAttributes attributes{.mode = (mode & ACCESSPERMS) | S_IRUSR, .modified = modified};
  BH_TRY(Created(SetAttributes(file.get(), attributes), name));
  return Own(place);
}

Result<void> RootWriter::AddSymlink(std::string_view name, const std::string& target,
                                    timespec modified) {
  BH_ASSIGN(const std::string place, MakeRoomFor(name));
  BH_TRY(Created(parent_.AddSymlink(LastPartOf(place), target), name));
  BH_TRY(Created(parent_.SetAttributesOf(LastPartOf(place), {.modified = modified}), name));
  return Own(place);
}

Result<void> RootWriter::AddHardLink(std::string_view name, std::string_view existing) {
  BH_ASSIGN(const std::string place, MakeWayTo(name));
  BH_TRY(meter_->Charge(1, 0));
  BH_ASSIGN(const MaybePlace before, Find(existing, false));
  if (before == place) return {};
  BH_TRY(Clear(place));
  BH_ASSIGN(const MaybePlace source, Find(existing, false));
  if (!source || KindAt(root_.get(), *source) == 0) {
    return Fail(Code::kInvalid, "{} is a hard link to {}, which is not in the root",
                Excerpt(name, 200), Excerpt(existing, 200));
  }
  return Reworded(parent_.AddHardLink(LastPartOf(place), root_.get(), source->c_str()),
                  CannotText("create the hard link", name));
}

Result<bool> RootWriter::Share(std::string_view name, const fs::path& file) {
  BH_ASSIGN(const std::string place, MakeRoomFor(name));
  return parent_.AddHardLink(LastPartOf(place), AT_FDCWD, file.c_str()).ok();
}

Result<void> RootWriter::SetModified(std::string_view name, timespec modified) {
  BH_ASSIGN(const MaybePlace place, Find(name, false));
  const std::array times = {timespec{0, UTIME_OMIT}, modified};
  if (place && utimensat(root_.get(), place->c_str(), times.data(), AT_SYMLINK_NOFOLLOW) != 0) {
    return CannotChange("set the time of", name);
  }
  return {};
}

Result<void> RootWriter::Remove(std::string_view name) {
  BH_ASSIGN(const MaybePlace place, Find(name, false));
  return place ? Clear(*place) : Result<void>();
}

void RootWriter::BeginLayer() { new_.clear(); }

Result<void> RootWriter::WhiteOut(std::string_view name) {
  BH_ASSIGN(const MaybePlace place, Find(name, false));
  return place ? ClearOlder(*place) : Result<void>();
}

Result<void> RootWriter::WhiteOutContents(std::string_view folder) {
  BH_ASSIGN(const MaybePlace place, Find(folder, true));
  return place ? ClearOlderIn(*place) : Result<void>();
}

Result<MaybePlace> RootWriter::Find(std::string_view name, bool follow) const {
  BH_ASSIGN(const EntryName parsed, ParseName(name));
  if (follow) return Resolve(root_.get(), name);
  BH_ASSIGN(const MaybePlace folder, Resolve(root_.get(), parsed.folder));
  return folder ? MaybePlace(PlaceIn(*folder, parsed.last)) : MaybePlace();
}

Result<std::string> RootWriter::MakeWayTo(std::string_view name) {
  BH_ASSIGN(EntryName parsed, ParseName(name));
  if (!recent_ || recent_->first != parsed.folder) {
    const auto make = [this](const std::string& place) -> Result<void> {
      BH_ASSIGN(const FolderSink parent,
                Created(OpenFolder(place.substr(0, place.rfind('/'))), place));
      return MakeFolder(parent, place, 0755);
    };
    BH_ASSIGN(MaybePlace folder, Resolve(root_.get(), parsed.folder, make));
    BH_ASSIGN(parent_, Created(OpenFolder(*folder), name));
    recent_.emplace(std::move(parsed.folder), std::move(*folder));
  }
  std::string place = PlaceIn(recent_->second, parsed.last);
  // Symlinks can make a place longer than its name, and an entry there could not be found again.
  if (place.size() >= PATH_MAX) return SystemError(ENAMETOOLONG, CannotText("create", name));
  MarkAsNew(place);
  return place;
}

Result<std::string> RootWriter::MakeRoomFor(std::string_view name) {
  BH_TRY(meter_->Charge(1, 0));
  BH_ASSIGN(std::string place, MakeWayTo(name));
  BH_TRY(Clear(place));
  return place;
}

Result<FolderSink> RootWriter::OpenFolder(const std::string& place) const {
  BH_ASSIGN(Fd folder, OpenFolderAt(root_.get(), place.c_str(), place));
  return FolderSink(std::move(folder));
}

Result<void> RootWriter::MakeFolder(const FolderSink& parent, const std::string& place,
                                    mode_t mode) {
  BH_TRY(meter_->Charge(1, 0));
  BH_ASSIGN(const FolderSink made, Created(parent.AddFolder(LastPartOf(place), S_IRWXU), place));
  BH_TRY(Created(SetAttributes(made.fd(), {.mode = mode}), place));
  return Own(place);
}

Result<void> RootWriter::Own(const std::string& place) {
  const ImportJob& job = meter_->job();
  if (fchownat(root_.get(), place.c_str(), job.uid, job.gid, AT_SYMLINK_NOFOLLOW) == 0) return {};
  return FailErrno("cannot give {} to user {}", Excerpt(place, 200), job.uid);
}

Result<void> RootWriter::Clear(const std::string& place) {
  if (place == kRoot) return Fail(Code::kInvalid, "an entry would replace the root itself");
  const mode_t kind = KindAt(root_.get(), place);
  if (kind == 0) return {};
  recent_.reset();
  if (kind == S_IFDIR) return RemoveTree(folder_ / place);
  return unlinkat(root_.get(), place.c_str(), 0) == 0 ? Result<void>()
                                                      : CannotChange("replace", place);
}

Result<void> RootWriter::ClearOlder(const std::string& place) {
  BH_TRY(meter_->Advance());
  return new_.contains(std::hash<std::string_view>()(place)) ? ClearOlderIn(place) : Clear(place);
}

Result<void> RootWriter::ClearOlderIn(const std::string& place) {
  if (KindAt(root_.get(), place) != S_IFDIR) return {};
  BH_ASSIGN(Fd folder, OpenFolderAt(root_.get(), place.c_str(), place));
  BH_ASSIGN(const std::vector<std::string> names, ListFolder(folder.get(), place));
  folder.Reset();  // Or a deep tree would use up the descriptors.
  for (const std::string& name : names) BH_TRY(ClearOlder(PlaceIn(place, name)));
  return {};
}

void RootWriter::MarkAsNew(std::string_view place) {
  while (place != kRoot && new_.insert(std::hash<std::string_view>()(place)).second) {
    place = place.substr(0, place.rfind('/'));
  }
}

}  // namespace bulkhead::imports
