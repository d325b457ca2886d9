#include "storage/blobs/reusable_ranges.h"

#include <algorithm>

namespace bulkhead::storage {
namespace {

// Past these bounds, content is sent even though the store has it.
constexpr size_t kMaxKnown = 32'768;
constexpr size_t kMaxRanges = 4096;

constexpr uint64_t kBlocksInStep = 256;

}  // namespace

ReusableRanges::ReusableRanges(std::shared_ptr<BlobStore> store, std::vector<Digest> trees)
    : store_(std::move(store)), trees_(std::move(trees)) {
  for (const Digest& tree : trees_) pins_.push_back(store_->Pin(tree));
}

Result<bool> ReusableRanges::Step(const Upload& upload) {
  if (!trees_.empty()) ListKnown();
  BH_ASSIGN(Index index, upload.OpenIndex());
  uint64_t budget = kBlocksInStep;
  for (; position_ < index.count() && !known_.empty() && ranges_.size() < kMaxRanges; ++position_) {
    BH_ASSIGN(const Extent extent, index.At(position_));
    if (extent.begin < upload.position() || !std::ranges::binary_search(known_, extent.blob)) {
      continue;
    }
    const bool sound = CheckMore(extent, budget);
    if (sound && checked_ <= extent.size()) return false;
    checked_ = 0;
    if (!sound) continue;
    if (ranges_.empty() || ranges_.back().offset + ranges_.back().length != extent.begin) {
      ranges_.push_back({.offset = extent.begin});
    }
    ranges_.back().length += extent.size();
  }
  known_ = std::vector<Digest>();
  return true;
}

// A damaged tree is no error here: it only offers fewer blobs.
void ReusableRanges::ListKnown() {
  for (const Digest& tree : std::exchange(trees_, {})) {
    Result<Index> index = Index::Open(store_->IndexPath(tree));
    for (uint64_t i = 0; index && i < index->count() && known_.size() < kMaxKnown; ++i) {
      if (const Result<Extent> extent = index->At(i)) known_.push_back(extent->blob);
    }
  }
  std::ranges::sort(known_);
}

// Checks more of a blob, and says whether it is sound so far.
bool ReusableRanges::CheckMore(const Extent& extent, uint64_t& budget) {
  Result<BlobReader> blob = BlobReader::Open(store_->BlobPath(extent.blob), extent.size());
  for (; blob && budget > 0 && checked_ <= extent.size(); checked_ += kBlobBlock, --budget) {
    if (!blob->At(checked_)) return false;
  }
  return blob.ok();
}

}  // namespace bulkhead::storage
