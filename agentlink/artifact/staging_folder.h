#pragma once

// A hidden folder in which an artifact is put together, so that it reaches its destination only
// once it is whole.

#include <filesystem>
#include <memory>
#include <string>

#include "base/fd.h"
#include "base/fs/folder_sink.h"
#include "base/result.h"
#include "protocol/wire/messages.h"

namespace bulkhead::artifact {

// Destruction removes the folder.
class StagingFolder {
 public:
  static constexpr const char* kItem = "item";  // What to make in folder().

  // What to do when the destination itself is a symlink. It is never followed.
  enum class OnSymlink { kRefuse, kReplace };

  // Makes the folders above `dest`. Fails if what is at `dest` cannot give way to this kind.
  static Result<std::unique_ptr<StagingFolder>> For(const std::filesystem::path& dest,
                                                    wire::ArtifactKind kind, OnSymlink on_symlink);
  StagingFolder() = default;
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  const FolderSink& folder() const { return folder_; }
  const std::string& dest() const { return dest_; }
  // The folder that a tree would be merged into. It is not open if there is none.
  Fd OpenExisting() const;

  // Moves the item into place, or merges it into the folder that is there. A merge in which a
  // file meets a folder is refused before it changes anything.
  Result<void> Install();

 private:
  Result<void> KeepPermissions() const;

  std::string dest_;
  FolderSink parent_;     // The folder that holds the destination, or the destination if it is one.
  std::string name_;      // The destination's name in `parent_`.
  std::string own_name_;  // The hidden folder's name in `parent_`.
  FolderSink folder_;
};

}  // namespace bulkhead::artifact
