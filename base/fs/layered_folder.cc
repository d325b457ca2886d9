#include "base/fs/layered_folder.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/path.h"
#include "base/text.h"

namespace bulkhead {

bool OpenUp(int folder, const std::string& name, mode_t mode, mode_t needed) {
  if ((mode & needed) == needed || geteuid() == 0) return false;
  // The flag needs /proc. Only a provider's box lacks that, where a symlink leads nowhere outside.
  const int flags = access("/proc/self/fd", F_OK) == 0 ? AT_SYMLINK_NOFOLLOW : 0;
  return fchmodat(folder, name.c_str(), mode | needed, flags) == 0;
}

struct LayeredFolder::Part {
  ~Part() {
    if (was_closed) chmod(ProcPathOf(fd).c_str(), status.st_mode);
  }

  Fd fd;
  struct stat status {};
  size_t layer = 0;
  bool was_closed = false;
};

// Without blocking, since the name may have become a FIFO's.
Result<Fd> LayeredFolder::Entry::OpenFile(bool closes_again) const {
  const bool was_closed = OpenUp(folder, name, status.st_mode, S_IRUSR);
  Fd file(openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (const int number = errno; !file && number != ENOENT && number != ELOOP && number != ENXIO) {
    return SystemError(number, "cannot read " + Excerpt(name));
  }
  struct stat now {};
  if (!file || fstat(file.get(), &now) != 0 || !S_ISREG(now.st_mode)) {
    return Error{Code::kNotFound, Format("{} went away while it was being read", Excerpt(name)),
                 ENOENT};
  }
  if (was_closed && closes_again) fchmod(file.get(), status.st_mode);
  return file;
}

Result<std::string> LayeredFolder::Entry::ReadLink() const {
  Result<std::string> target = ReadLinkAt(folder, name.c_str(), name);
  if (!target) return Fail(Code::kNotFound, "{} is no longer a symlink", Excerpt(name));
  return target;
}

Result<LayeredFolder> LayeredFolder::Open(const std::vector<fs::path>& layers, TreeAccess access,
                                          int parent) {
  LayeredFolder top;
  top.access_ = std::move(access);
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::string shown =
        top.access_.shown.empty() ? Excerpt(layers[i].native()) : top.Shown("");
    BH_TRY(top.AddPart(parent, layers[i], i, shown));
  }
  return top;
}

Result<mode_t> LayeredFolder::AddPart(int parent, const std::string& name, size_t layer,
                                      std::string_view shown) {
  auto part = std::make_shared<Part>();
  part->layer = layer;
  const int use = access_.opens_closed ? O_PATH : O_RDONLY;
  part->fd.Reset(openat(parent, name.c_str(), use | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!part->fd && (errno == ENOTDIR || errno == ELOOP)) return mode_t{S_IFREG};
  if (!part->fd || fstat(part->fd.get(), &part->status) != 0) {
    if (errno != ENOENT) BH_TRY(UnlessSkipped(FailErrno("cannot open {}", shown)));
    return mode_t{0};
  }
  part->was_closed = access_.opens_closed &&
                     OpenUp(parent, name, part->status.st_mode, S_IRUSR | S_IXUSR) &&
                     access_.closes_again;
  parts_.push_back(std::move(part));
  return mode_t{S_IFDIR};
}

Result<LayeredFolder> LayeredFolder::Enter(const std::string& name) const {
  LayeredFolder inner;
  inner.access_ = access_;
  inner.path_ = path_ + name + '/';
  inner.depth_ = depth_ + 1;
  const std::string shown = Shown(name);
  for (const auto& part : parts_) {
    BH_ASSIGN(const mode_t type, inner.AddPart(part->fd.get(), name, part->layer, shown));
    if (type == 0) continue;
    inner.covers_non_folder_ = type != S_IFDIR;
    if (part == parts_.back() || inner.IsOpaque()) break;
  }
  if (inner.exists() && inner.depth_ > access_.deepest) {
    return Fail(Code::kTooLarge, "its folders are nested over {} deep", access_.deepest);
  }
  return inner;
}

int LayeredFolder::fd() const { return parts_.front()->fd.get(); }

const struct stat& LayeredFolder::status() const { return parts_.front()->status; }

bool LayeredFolder::IsOpaque() const {
  if (covers_non_folder_) return true;
  char value = 0;
  return depth_ > 0 && exists() &&
         getxattr(ProcPathOf(parts_.back()->fd).c_str(), kOpaqueAttribute, &value, 1) == 1 &&
         value == 'y';
}

bool LayeredFolder::HasSameLayersAs(const LayeredFolder& other) const {
  return std::ranges::equal(parts_, other.parts_, [](const auto& mine, const auto& theirs) {
    return mine->status.st_dev == theirs->status.st_dev &&
           mine->status.st_ino == theirs->status.st_ino;
  });
}

Result<std::vector<std::string>> LayeredFolder::Names() const {
  std::vector<std::string> names;
  for (const auto& part : parts_) {
    Result<std::vector<std::string>> more = ListFolder(part->fd.get(), access_.shown + path_);
    if (!more) {
      BH_TRY(ListingFailed(more.error()));
      continue;
    }
    std::ranges::move(*more, std::back_inserter(names));
  }
  if (parts_.size() > 1) std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

Result<LayeredFolder::MaybeEntry> LayeredFolder::Find(const std::string& name) const {
  for (const auto& part : parts_) {
    Entry entry{.name = name, .folder = part->fd.get(), .layer = part->layer};
    if (fstatat(entry.folder, name.c_str(), &entry.status, AT_SYMLINK_NOFOLLOW) == 0) return entry;
    if (const int number = errno; number != ENOENT) {
      BH_TRY(UnlessSkipped(SystemError(number, "cannot read " + Shown(name))));
      break;
    }
  }
  return std::nullopt;
}

Result<void> LayeredFolder::ForEach(const std::function<Result<void>(const Entry&)>& visit) const {
  const auto visit_name = [&](const std::string& name) -> Result<void> {
    BH_ASSIGN(const MaybeEntry entry, Find(name));
    return entry ? visit(*entry) : Result<void>();
  };
  if (access_.is_sorted || parts_.size() != 1) {
    BH_ASSIGN(const std::vector<std::string> names, Names());
    for (const std::string& name : names) BH_TRY(visit_name(name));
    return {};
  }
  Result<void> visited;
  const Result<void> listed = ForEachName(
      fd(), access_.shown + path_,
      [&](const char* name, unsigned char /*type*/) { return visited = visit_name(name); });
  return listed || !visited ? visited : ListingFailed(listed.error());
}

Result<void> LayeredFolder::Walk(const Visitor& visit,
                                 const std::function<Result<void>()>& leave) const {
  BH_TRY(ForEach([&](const Entry& entry) -> Result<void> {
    BH_ASSIGN(const bool enters, visit(*this, entry));
    if (!enters || !entry.is_folder()) return {};
    BH_ASSIGN(const LayeredFolder inner, Enter(entry.name));
    return inner.Walk(visit, leave);
  }));
  return leave ? leave() : Result<void>();
}

std::string LayeredFolder::Shown(const std::string& name) const {
  return access_.shown.empty() ? Excerpt(name) : Printable(access_.shown + path_ + name);
}

Result<void> LayeredFolder::UnlessSkipped(const Error& error) const {
  using enum TreeAccess::Skips;
  // A folder of our own is closed to us only if another reader has just closed it again.
  const bool is_forbidden = error.number == EACCES && exists() && status().st_uid != geteuid();
  if (access_.skips == kUnreadable || (access_.skips == kForbidden && is_forbidden)) return {};
  return error;
}

Result<void> LayeredFolder::ListingFailed(const Error& error) const {
  if (error.number == ENOENT) return {};  // The folder has been removed.
  return UnlessSkipped(access_.shown.empty() ? Reworded(error, "cannot list a folder") : error);
}

}  // namespace bulkhead
