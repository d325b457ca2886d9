#pragma once

// Folder trees on a socket, for a remote life's volume. Unlike an artifact, a tree keeps its modes
// and times, needs no first pass, and leaves out what cannot be copied: sockets, FIFOs and devices.
// All calls block.
//
// A record is a header (kind, mode, time, and the lengths of what follows), a base name, and a
// file's content or a symlink's target. A folder's record is followed by those of its entries, and
// then by an end.

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/fs/folder_sink.h"
#include "base/fs/layered_folder.h"
#include "base/result.h"
#include "base/units.h"

namespace bulkhead::supervisor {

struct TreeRecord {
  enum class Kind : char {
    kFolder = 'd',
    kFile = 'f',
    kSymlink = 'l',
    kEnd = 'e',
    kUnchanged = 'u',  // In place of a tree.
    kFailure = '!',    // Its name is why nothing follows.
  };
  static constexpr size_t kHeaderSize = 1 + 2 + 8 + 2 + 8;

  static constexpr uint64_t kCost = 4 * kKiB;  // What it counts as on disk, beside its content.

  static Error TooDeep();  // For folders below kDeepestFolder.
  std::string Encode() const;

  Kind kind = Kind::kEnd;
  uint16_t mode = 0;
  int64_t modified_ns = 0;
  std::string name;
  uint64_t size = 0;
};

// Files and folders that are no part of a tree, such as mounts in it.
class Exclusions {
 public:
  Exclusions() = default;
  explicit Exclusions(const std::vector<std::string>& paths);

  bool Has(const struct stat& status) const {
    return identities_.contains({status.st_dev, status.st_ino});
  }

 private:
  std::set<std::pair<dev_t, ino_t>> identities_;
};

// Folders that are read as overlayfs would show them, the uppermost first. Any may be missing.
using TreeLayers = std::vector<fs::path>;

// SendTree and SummarizeTree follow no symlink below a layer. Nothing else may write there
// meanwhile.
Result<void> SendTree(int socket, const TreeLayers& layers, const Exclusions& exclusions = {});
void SendInPlaceOfTree(int socket, TreeRecord::Kind kind, std::string_view why = {});

struct TreeSummary {
  uint64_t fingerprint = 0;  // It changes with any entry.
  uint64_t cost = 0;
};
Result<TreeSummary> SummarizeTree(const TreeLayers& layers, const Exclusions& exclusions = {});

// Unpacks the trees on a socket, whoever wrote them. It sets no mode beyond 0777.
class TreeReceiver {
 public:
  struct Options {
    uint64_t most_cost = UINT64_MAX;  // These two are for all trees together.
    uint64_t most_entries = UINT64_MAX;
    bool replaces = false;                      // Otherwise a name that is taken is an error.
    Exclusions exclusions;                      // What would replace one of these is dropped.
    std::atomic<uint64_t>* progress = nullptr;  // Counts the bytes read.
  };

  TreeReceiver(int socket, Options options) : socket_(socket), options_(std::move(options)) {}

  // Creates `folder` if need be. False if the sender said that the tree is unchanged.
  Result<bool> Receive(const fs::path& folder);

 private:
  Result<std::string_view> Read(uint64_t most);
  Result<std::string> ReadExactly(size_t size);
  Result<TreeRecord> ReadRecord();
  Result<void> Admit(const TreeRecord& record);
  // With no `folder`, these drop what they read.
  Result<void> Fill(const FolderSink& folder, size_t depth);
  bool IsExcluded(const FolderSink& folder, const TreeRecord& record) const;
  Result<void> MakeFolder(const FolderSink& folder, const TreeRecord& record, size_t depth);
  Result<void> MakeFile(const FolderSink& folder, const TreeRecord& record);
  Result<void> MakeSymlink(const FolderSink& folder, const TreeRecord& record);

  int socket_;
  Options options_;
  std::string buffer_ = std::string(64 * kKiB, '\0');
  std::string_view unread_;  // Of buffer_.
  uint64_t cost_ = 0;
  uint64_t entries_ = 0;
};

}  // namespace bulkhead::supervisor
