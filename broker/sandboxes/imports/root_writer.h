#pragma once

// Fills a root file system from an image or archive that is not trusted.

#include <sys/stat.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>

#include "base/fd.h"
#include "base/fs/folder_sink.h"
#include "base/result.h"
#include "broker/sandboxes/imports/job.h"

namespace bulkhead::imports {

// Opens a regular file as if `root` were the root of the file system.
Result<Fd> OpenInside(const fs::path& root, std::string_view name);

// Every name is resolved as if the folder were the root of the file system, and one with ".." is
// refused. An entry replaces what has its name, but two folders are merged. Missing folders on the
// way to an entry are made.
class RootWriter {
 public:
  // Writes a file's content to a descriptor.
  using Fill = std::function<Result<void>(int file)>;

  // It is filled as the job's user, and counted by `meter`.
  static Result<RootWriter> Create(const fs::path& folder, ImportMeter& meter);

  Result<void> AddFolder(std::string_view name, mode_t mode);
  Result<void> AddFile(std::string_view name, mode_t mode, timespec modified, const Fill& fill);
  Result<void> AddSymlink(std::string_view name, const std::string& target, timespec modified);
  Result<void> AddHardLink(std::string_view name, std::string_view existing);
  // Gives `name` to a trusted file outside. False if that cannot be done, so it must be copied.
  Result<bool> Share(std::string_view name, const fs::path& file);
  Result<void> SetModified(std::string_view name, timespec modified);
  Result<void> Remove(std::string_view name);

  // What is added from now on belongs to a new layer, which whiteouts spare.
  void BeginLayer();
  Result<void> WhiteOut(std::string_view name);
  Result<void> WhiteOutContents(std::string_view folder);

 private:
  RootWriter(fs::path folder, Fd root, ImportMeter& meter)
      : folder_(std::move(folder)), root_(std::move(root)), meter_(&meter) {}

  // A place is a path from the root with no symlink before its last part; the root's is ".".
  Result<std::optional<std::string>> Find(std::string_view name, bool follow) const;
  // These two leave `parent_` open on the folder that holds the place.
  Result<std::string> MakeWayTo(std::string_view name);
  Result<std::string> MakeRoomFor(std::string_view name);
  Result<FolderSink> OpenFolder(const std::string& place) const;
  Result<void> MakeFolder(const FolderSink& parent, const std::string& place, mode_t mode);
  Result<void> Own(const std::string& place);
  Result<void> Clear(const std::string& place);
  Result<void> ClearOlder(const std::string& place);
  Result<void> ClearOlderIn(const std::string& place);
  void MarkAsNew(std::string_view place);

  fs::path folder_;
  Fd root_;
  ImportMeter* meter_;
  // The last folder that was written to: open, and by name and place while those still lead to it.
  FolderSink parent_;
  std::optional<std::pair<std::string, std::string>> recent_;
  // The places that this layer has written. As hashes, since an image chooses their length.
  std::unordered_set<size_t> new_;
};

}  // namespace bulkhead::imports
