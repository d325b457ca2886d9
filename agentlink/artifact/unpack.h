#pragma once

// Turns an artifact's stream into a file or a folder, which appears only once it is whole, and
// without the symlinks that would lead outside it.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/artifact/transfer.h"
#include "base/fd.h"
#include "base/fs/folder_sink.h"
#include "base/result.h"
#include "protocol/artifacts/manifest.h"
#include "protocol/wire/messages.h"

namespace bulkhead::artifact {

// Tells which of a tree's symlinks would lead outside the folder that the tree is unpacked into.
//
// A target is followed through the tree's other symlinks and those already in the folder. `..` may
// come only after real folders. After a symlink or a missing name it could lead anywhere, because a
// later fetch can put another symlink there, whereas no fetch replaces a folder.
class SymlinkCheck {
 public:
  // `manifest` is whole and valid. `existing` is the folder that the tree will be merged into, or
  // is not open if there is none.
  SymlinkCheck(std::string_view manifest, Fd existing);

  bool LeadsOutside(const ManifestEntry& symlink) const;

 private:
  // What a path will be once the tree is in place.
  struct Node {
    enum class Kind { kFolder, kSymlink, kOther, kUnreadable };

    Kind kind = Kind::kOther;
    std::string target;
    bool is_existing_folder = false;
  };

  Node Find(const std::string& path, bool in_existing_folder) const;
  Node FindExisting(const std::string& path) const;

  std::map<std::string, Node> tree_;
  Fd existing_;
};

// A hidden folder in which an artifact is put together, so that it reaches its destination only
// once it is whole. Destruction removes the folder.
class StagingFolder {
 public:
  static constexpr const char* kItem = "item";  // What to make in folder().

  // What to do when the destination itself is a symlink. It is never followed.
  enum class OnSymlink { kRefuse, kReplace };

  // Makes the folders above `dest`. Fails if what is at `dest` cannot give way to this kind.
  static Result<std::unique_ptr<StagingFolder>> For(const fs::path& dest, wire::ArtifactKind kind,
                                                    OnSymlink on_symlink);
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

// Makes a staging folder's item from a stream. It trusts nothing but the digest.
class ArtifactUnpacker {
 public:
  // `executable` counts only if the artifact is a single file.
  ArtifactUnpacker(StagingFolder& stage, const Digest& digest, wire::ArtifactKind kind,
                   uint64_t stream_length, bool executable, GetOptions options = {});

  Result<void> Write(std::string_view bytes);
  // Installs the item, if all of it came.
  Result<void> Finish();

 private:
  Result<void> ReadManifest(std::string_view& bytes);
  Result<void> Advance();
  Result<void> Make(const FolderSink& folder, const char* name);
  Result<void> MakeSymlink(const FolderSink& folder, const char* name);
  Error Mismatch() const;
  Error Unwritable(std::string_view verb, const Error& error) const;
  std::string Shown() const;

  StagingFolder& stage_;
  Digest digest_;
  bool is_tree_;
  GetOptions options_;
  ManifestReader checker_;
  std::string manifest_;
  ManifestReader reader_;
  std::string_view unread_;          // The rest of the manifest.
  std::vector<FolderSink> folders_;  // From the top of the tree down to the entry's.
  ManifestEntry entry_;
  Fd file_;  // The entry, while it lacks content.
  uint64_t lacking_ = 0;
  Sha256 hash_;
  bool begun_ = false;
  std::optional<SymlinkCheck> symlink_check_;  // Made at the first symlink.
  std::vector<LeftOutSymlink> left_out_;
};

}  // namespace bulkhead::artifact
