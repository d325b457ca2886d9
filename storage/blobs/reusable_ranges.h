#pragma once

#include <memory>
#include <vector>

#include "storage/blobs/upload.h"

namespace bulkhead::storage {

// Finds the ranges of a planned upload that need not be sent, because some other trees have sound
// blobs for them. It looks at no other blob, so it tells their reader nothing new.
class ReusableRanges {
 public:
  // Keeps `trees` pinned.
  ReusableRanges(std::shared_ptr<BlobStore> store, std::vector<Digest> trees);

  // Does a bounded part of the work, and says whether that was the last.
  Result<bool> Step(const Upload& upload);

  const std::vector<wire::StreamRange>& ranges() const { return ranges_; }

 private:
  void ListKnown();
  bool ReadOn(const Extent& extent, uint64_t& budget);

  std::shared_ptr<BlobStore> store_;
  std::vector<Digest> trees_;  // Those not yet listed.
  std::vector<std::shared_ptr<void>> pins_;
  std::vector<Digest> known_;  // Their blobs, sorted.
  uint64_t position_ = 0;      // In the upload's index.
  uint64_t checked_ = 0;       // Of that blob.
  std::vector<wire::StreamRange> ranges_;
};

}  // namespace bulkhead::storage
