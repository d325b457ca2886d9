#pragma once

// One artifact on its way into the store: Write its stream, Finish, then Publish.

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "protocol/artifacts/calls.h"
#include "storage/blobs/store.h"

namespace bulkhead::storage {

// Hashes and checks all that it is given, in constant memory, and holds no descriptor between
// calls. It is for one thread at a time. After an error it can only be discarded.
class Upload {
 public:
  Upload(std::shared_ptr<BlobStore> store, wire::ArtifactKind kind, uint64_t max_entries);
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  ~Upload() { Discard(); }

  // `offset` is where the last write ended, or beyond that over whole blobs that may be skipped.
  Result<void> Write(uint64_t offset, std::string_view bytes);

  // The stream's length once a tree's manifest has ended, and until then what has been written.
  uint64_t length() const { return planned() ? manifest_size_ + content_size_ : position_; }
  uint64_t position() const { return position_; }
  // Whether a tree's manifest has ended, so that its index can be read.
  bool planned() const { return manifest_size_ > 0; }
  Result<Index> OpenIndex() const { return Index::Open(IndexDraft()); }
  // Lets Write skip these ranges, which are in order. The store must have and keep their blobs.
  void AllowSkipping(std::vector<wire::StreamRange> ranges) { skippable_ = std::move(ranges); }

  // Fails if a tree's stream is not all there.
  Result<StoredArtifact> Finish();

  // Makes the artifact readable, and repairs any of its blobs that were damaged. Pin the artifact
  // first. With `durable`, it is on disk on return. The work is much the same whether or not the
  // store had the content, so that the time taken does not reveal that.
  Result<void> Publish(bool durable);

  // Deletes the drafts, and with them whatever a Publish found to be a second copy.
  void Discard();

 private:
  // The index and the manifest, open for the length of one call.
  struct Plan {
    Index index;
    BlobReader manifest;
  };

  fs::path IndexDraft() const;
  fs::path BlobDraft(uint64_t position) const;
  Error WrongOffset(uint64_t offset) const;
  Result<void> WriteManifest(std::string_view& bytes);
  Result<void> WriteIndex(const Digest& manifest);
  Result<void> Skip(Plan& plan, uint64_t offset);
  Result<void> WriteFiles(Plan& plan, std::string_view bytes);
  Result<void> CheckFiles(Plan& plan, std::string_view bytes);
  Result<void> NextFile(Plan& plan);

  std::shared_ptr<BlobStore> store_;
  fs::path drafts_;  // The prefix of the names of this upload's drafts.
  StoredArtifact artifact_;
  uint64_t position_ = 0;
  artifact::Sha256 hash_;
  std::optional<BlobWriter> blob_;
  std::vector<bool> drafted_;  // For each blob so far, whether it was written or skipped.

  // The members below are used only for a tree.
  artifact::ManifestReader checker_;
  uint64_t manifest_size_ = 0;
  uint64_t content_size_ = 0;
  std::vector<wire::StreamRange> skippable_;
  uint64_t blob_end_ = 0;
  artifact::ManifestReader files_;  // Reads the manifest again, in step with the content.
  uint64_t files_offset_ = 0;
  artifact::ManifestEntry file_;
  uint64_t file_end_ = 0;
};

// Finds the ranges of a planned upload that need not be sent, because other trees already have
// sound blobs for them. Only the blobs of the trees given are looked at, so a caller who may read
// those trees learns nothing new.
class ReusableRanges {
 public:
  // Keeps `trees` pinned.
  ReusableRanges(std::shared_ptr<BlobStore> store, std::vector<Digest> trees);

  // Does a bounded part of the work, and returns whether the search is finished.
  Result<bool> Step(const Upload& upload);

  const std::vector<wire::StreamRange>& ranges() const { return ranges_; }

 private:
  void ListKnown();
  bool CheckMore(const Extent& extent, uint64_t& budget);

  std::shared_ptr<BlobStore> store_;
  std::vector<Digest> trees_;  // The trees whose blobs are not yet in `known_`.
  std::vector<std::shared_ptr<ArtifactPin>> pins_;
  std::vector<Digest> known_;  // The blobs of the listed trees, sorted.
  // The position, in the upload's index, of the blob that is being checked.
  uint64_t position_ = 0;
  uint64_t checked_ = 0;  // How many bytes of that blob have been checked.
  std::vector<wire::StreamRange> ranges_;
};

}  // namespace bulkhead::storage
