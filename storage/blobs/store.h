#pragma once

// The artifacts of all sessions, stored by content; docs/internals/formats.md has the format.
// Upload puts them in. The store knows nothing of who may read what.

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/path.h"
#include "protocol/wire/messages.h"
#include "storage/blobs/index.h"

namespace bulkhead::storage {

struct StoredArtifact {
  Digest digest;
  wire::ArtifactKind kind = wire::ArtifactKind::kFile;
  uint64_t size = 0;  // A file's, or the sum of a tree's files.
};

class ArtifactPin;

// Any thread may use the store. Every method but Pin and BeginCollection may wait for the disk.
class BlobStore : public std::enable_shared_from_this<BlobStore> {
 public:
  struct Piece {
    uint64_t total = 0;  // The length of the stream.
    std::string data;
  };

  // Creates the store if need be, and removes old drafts. A newer format is refused and left
  // untouched.
  static Result<std::shared_ptr<BlobStore>> Open(const fs::path& folder);
  explicit BlobStore(fs::path folder) : folder_(std::move(folder)) {}

  // Returns up to `length` bytes of the stream. Damage fails with kStorage, and nothing is deleted.
  Result<Piece> Read(const StoredArtifact& artifact, uint64_t offset, uint64_t length) const;

  // Syncs artifacts that were published without a sync. It goes on after an error, and returns the
  // first one.
  Result<void> Sync(std::span<const StoredArtifact> artifacts) const;

  // No collection that begins while the result lives deletes the artifact.
  std::shared_ptr<ArtifactPin> Pin(const Digest& artifact);

  // Collect deletes everything but the `live` artifacts, those pinned at BeginCollection, and
  // what has been published since. So learn what is live in one step with BeginCollection, and do
  // not overlap collections. If the index of a tree to keep is damaged, nothing is deleted.
  void BeginCollection();
  Result<void> Collect(std::span<const Digest> live);

  fs::path BlobPath(const Digest& blob) const;
  fs::path IndexPath(const Digest& tree) const;

 private:
  friend class ArtifactPin;
  friend class Upload;

  fs::path NewDraft();
  // Keeps a blob or index from a running collection. Call it before publishing that name.
  void ProtectFromCollection(const Digest& name);
  Result<void> SyncFolders(wire::ArtifactKind kind) const;
  Result<void> SyncFiles(const StoredArtifact& artifact) const;
  Result<std::vector<Digest>> Mark(std::vector<Digest> artifacts) const;
  Result<void> Sweep(const fs::path& folder, std::span<const Digest> marked);

  const fs::path folder_;
  std::atomic<uint64_t> drafts_ = 0;

  std::mutex pins_mutex_;
  std::multiset<Digest> pins_;
  std::vector<Digest> pinned_at_start_;

  std::mutex sweep_mutex_;
  std::optional<std::set<Digest>> protected_;  // Set only during a collection.
};

}  // namespace bulkhead::storage
