#pragma once

// Finds the ranges of a planned upload that need not be sent, because other trees already have
// sound blobs for them. Only the blobs of the trees given are looked at, so a caller who may read
// those trees learns nothing new.

#include <memory>
#include <vector>

#include "storage/blobs/upload.h"

namespace bulkhead::storage {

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
