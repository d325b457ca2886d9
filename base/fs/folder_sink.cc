#include "base/fs/folder_sink.h"

#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/layered_folder.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/text.h"

namespace bulkhead {
namespace {

Error CannotCreate(int number, const std::string& name) {
  return SystemError(number, "cannot create " + Excerpt(name));
}

}  // namespace

// The owner goes first, since a change of owner clears the setuid bit.
Result<void> SetAttributes(int file, const FileAttributes& attributes) {
  const auto& [owner, mode, accessed, modified] = attributes;
  const std::array times = {accessed, modified};
  if ((owner && fchown(file, owner->first, owner->second) != 0) ||
      (mode && fchmod(file, *mode) != 0) || futimens(file, times.data()) != 0) {
    return FailErrno("cannot set a file's attributes");
  }
  return {};
}

Result<FolderSink> FolderSink::Create(const fs::path& folder, IfTaken if_taken) {
  BH_TRY(MakeFolders(folder));
  BH_ASSIGN(Fd opened, Open(folder, O_RDONLY | O_DIRECTORY));
  return FolderSink(std::move(opened), if_taken);
}

bool FolderSink::IsBaseName(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

Result<void> FolderSink::Add(const std::string& name, const std::function<bool()>& make) const {
  if (!IsBaseName(name)) return CannotCreate(EINVAL, name);
  if (make()) return {};
  if (errno != EEXIST || if_taken_ == IfTaken::kFail) return CannotCreate(errno, name);
  BH_TRY(Reworded(RemoveTree(name, fd()), "cannot replace " + Excerpt(name)));
  return make() ? Result<void>() : CannotCreate(errno, name);
}

Result<FolderSink> FolderSink::AddFolder(const std::string& name, mode_t mode) const {
  const bool may_merge = if_taken_ == IfTaken::kReplace && IsBaseName(name);
  const mode_t old = may_merge ? ModeAt(fd(), name.c_str()) : 0;
  if (!S_ISDIR(old)) {
    BH_TRY(Add(name, [&] { return mkdirat(fd(), name.c_str(), mode) == 0; }));
  } else {
    OpenUp(fd(), name, old, S_IRWXU);
  }
  Result<Fd> inner = OpenFolderAt(fd(), name.c_str(), name);
  if (!inner) return CannotCreate(inner.error().number, name);
  return FolderSink(std::move(*inner), if_taken_);
}

Result<Fd> FolderSink::AddFile(const std::string& name, mode_t mode) const {
  Fd file;
  BH_TRY(Add(name, [&] {
    file.Reset(openat(fd(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    return static_cast<bool>(file);
  }));
  return file;
}

Result<void> FolderSink::AddSymlink(const std::string& name, const std::string& target) const {
  return Add(name, [&] { return symlinkat(target.c_str(), fd(), name.c_str()) == 0; });
}

Result<void> FolderSink::AddHardLink(const std::string& name, int folder,
                                     const char* existing) const {
  return Add(name, [&] { return linkat(folder, existing, fd(), name.c_str(), 0) == 0; });
}

Result<void> FolderSink::AddNode(const std::string& name, mode_t mode) const {
  return Add(name, [&] { return mknodat(fd(), name.c_str(), mode, 0) == 0; });
}

Result<void> FolderSink::SetAttributesOf(const std::string& name,
                                         const FileAttributes& attributes) const {
  if (!IsBaseName(name)) return CannotCreate(EINVAL, name);
  const auto& [owner, mode, accessed, modified] = attributes;
  const std::array times = {accessed, modified};
  const char* entry = name.c_str();
  if ((owner && fchownat(fd(), entry, owner->first, owner->second, AT_SYMLINK_NOFOLLOW) != 0) ||
      (mode && fchmodat(fd(), entry, *mode, AT_SYMLINK_NOFOLLOW) != 0) ||
      utimensat(fd(), entry, times.data(), AT_SYMLINK_NOFOLLOW) != 0) {
    return CannotCreate(errno, name);
  }
  return {};
}

Result<void> FolderSink::MarkOpaque() const {
  if (fsetxattr(fd(), kOpaqueAttribute, "y", 1, 0) == 0) return {};
  return FailErrno("cannot mark a folder as opaque");
}

}  // namespace bulkhead
