#pragma once

// Writes a tree whose entries someone hostile has chosen. Artifacts, volumes' streams, tar archives
// and copies are all unpacked through this one class.

#include <sys/stat.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead {

// What to set on an entry. Whatever is left at its default stays as it is.
struct FileAttributes {
  std::optional<std::pair<uid_t, gid_t>> owner;
  std::optional<mode_t> mode;
  timespec accessed{0, UTIME_OMIT};
  timespec modified{0, UTIME_OMIT};
};

// Sets attributes on an open file or folder.
Result<void> SetAttributes(int file, const FileAttributes& attributes);

// An open folder, to which entries are added by base name. Nothing can be written outside it: a
// name with a slash, "." and ".." are refused, and no existing file or symlink is written through.
// Errors name only the entry, so most callers give them to Reworded. A `mode` is cut by the umask.
class FolderSink {
 public:
  // With kReplace, a new entry removes whatever has its name, but two folders are merged.
  enum class IfTaken { kFail, kReplace };

  // Opens a trusted path, and first creates the folder if it is missing.
  static Result<FolderSink> Create(const fs::path& folder, IfTaken if_taken = IfTaken::kFail);
  static bool IsBaseName(std::string_view name);

  FolderSink() = default;
  explicit FolderSink(Fd folder, IfTaken if_taken = IfTaken::kFail)
      : folder_(std::move(folder)), if_taken_(if_taken) {}

  int fd() const { return folder_.get(); }
  explicit operator bool() const { return static_cast<bool>(folder_); }

  Result<FolderSink> AddFolder(const std::string& name, mode_t mode) const;
  // Gives the new file, empty and open for writing.
  Result<Fd> AddFile(const std::string& name, mode_t mode) const;
  Result<void> AddSymlink(const std::string& name, const std::string& target) const;
  // The caller vouches for `existing`, a path from `folder`.
  Result<void> AddHardLink(const std::string& name, int folder, const char* existing) const;
  // `mode` has the type: a FIFO, a socket, or S_IFCHR alone for an overlay's whiteout.
  Result<void> AddNode(const std::string& name, mode_t mode) const;

  // Sets attributes on an entry that cannot be opened, such as a symlink.
  Result<void> SetAttributesOf(const std::string& name, const FileAttributes& attributes) const;
  // Makes this folder hide those of its name in an overlay's lower layers.
  Result<void> MarkOpaque() const;

 private:
  // `make` is a system call that fails with EEXIST if the name is taken.
  Result<void> Add(const std::string& name, const std::function<bool()>& make) const;

  Fd folder_;
  IfTaken if_taken_ = IfTaken::kFail;
};

}  // namespace bulkhead
