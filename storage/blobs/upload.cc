#include "storage/blobs/upload.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/format.h"
#include "base/parallel.h"
#include "base/text.h"

namespace bulkhead::storage {
namespace {

using artifact::ManifestEntry;
using wire::ArtifactKind;

// Where the copy that a draft replaces is kept until Discard, since freeing it takes time.
fs::path Replaced(const fs::path& draft) { return draft.native() + ".old"; }

// The draft is synced before it replaces a blob, since another session may have been promised that
// the blob is durable.
Result<void> Replace(const fs::path& draft, const fs::path& path) {
  BH_TRY(SyncPath(draft));
  std::error_code none_to_keep;
  fs::create_hard_link(path, Replaced(draft), none_to_keep);
  if (rename(draft.c_str(), path.c_str()) != 0) return StoreError(errno, "write", path);
  return {};
}

// Waits for no sync, unless the blob that is there proves damaged.
Result<void> AddIfMissing(const fs::path& draft, const fs::path& path) {
  if (link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST) return Replace(draft, path);
  BH_ASSIGN(const BlobReader wanted, BlobReader::Open(draft));
  Result<BlobReader> present = BlobReader::Open(path, wanted.size());
  return present && present->Check() ? Result<void>() : Replace(draft, path);
}

// Returns the next file that has content, reading from `offset` of a manifest that has been
// checked.
Result<std::optional<ManifestEntry>> ReadFileEntry(BlobReader& manifest,
                                                   artifact::ManifestReader& reader,
                                                   uint64_t& offset) {
  while (offset < manifest.size()) {
    BH_ASSIGN(std::string_view bytes, manifest.At(offset));
    const size_t available = bytes.size();
    BH_ASSIGN(std::optional<ManifestEntry> entry, reader.Next(bytes));
    offset += available - bytes.size();
    if (entry && entry->size > 0) return entry;
  }
  return std::nullopt;
}

// Past these bounds, content is sent even though the store has it.
constexpr size_t kMaxKnown = 32'768;
constexpr size_t kMaxRanges = 4096;

constexpr uint64_t kBlocksInStep = 256;

}  // namespace

Upload::Upload(std::shared_ptr<BlobStore> store, ArtifactKind kind, uint64_t max_entries)
    : store_(std::move(store)),
      drafts_(store_->NewDraft()),
      artifact_{.kind = kind},
      blob_(BlobDraft(0)),
      drafted_{true},
      checker_(max_entries) {}

fs::path Upload::IndexDraft() const { return drafts_.native() + ".index"; }
fs::path Upload::BlobDraft(uint64_t position) const {
  return Format("{}.{}", drafts_.native(), position);
}

Error Upload::WrongOffset(uint64_t offset) const {
  return Fail(Code::kInvalid,
              "the piece is at offset {}, but the upload is at {}; send pieces in order, and skip "
              "only whole ranges of `have`",
              offset, position_);
}

Result<void> Upload::Write(uint64_t offset, std::string_view bytes) {
  if (!planned()) {
    if (offset != position_) return WrongOffset(offset);
    if (artifact_.kind == ArtifactKind::kFile) {
      position_ += bytes.size();
      Result<void> written;
      artifact::InParallel(
          bytes.size(), [&] { written = blob_->Append(bytes); }, [&] { hash_.Add(bytes); });
      return written;
    }
    BH_TRY(WriteManifest(bytes));
    offset = position_;
    if (bytes.empty()) return {};
  }
  BH_ASSIGN(Index index, OpenIndex());
  BH_ASSIGN(BlobReader manifest, BlobReader::Open(BlobDraft(0)));
  Plan plan{std::move(index), std::move(manifest)};
  if (offset != position_) BH_TRY(Skip(plan, offset));
  return WriteFiles(plan, bytes);
}

Result<void> Upload::WriteManifest(std::string_view& bytes) {
  std::string_view part = bytes;
  while (!bytes.empty() && !checker_.ended()) BH_TRY(checker_.Next(bytes));
  part.remove_suffix(bytes.size());
  hash_.Add(part);
  position_ += part.size();
  if (!checker_.ended()) return blob_->Append(part);
  BH_TRY(blob_->Finish(part));
  manifest_size_ = blob_end_ = file_end_ = position_;
  content_size_ = checker_.content_size();
  const Digest manifest = hash_.Finish();
  artifact_.digest = artifact::TreeDigest(manifest);
  return WriteIndex(manifest);
}

Result<void> Upload::WriteIndex(const Digest& manifest) {
  IndexWriter index(IndexDraft());
  BH_TRY(index.AddManifest(manifest, manifest_size_));
  BH_ASSIGN(BlobReader draft, BlobReader::Open(BlobDraft(0)));
  artifact::ManifestReader reader;
  for (uint64_t offset = 0;;) {
    BH_ASSIGN(const std::optional<ManifestEntry> file, ReadFileEntry(draft, reader, offset));
    if (!file) return index.Finish();
    BH_TRY(index.AddFile(file->digest, file->size));
  }
}

Result<void> Upload::Skip(Plan& plan, uint64_t offset) {
  const auto after =
      std::ranges::upper_bound(skippable_, position_, {}, &wire::StreamRange::offset);
  if (offset < position_ || position_ != blob_end_ || after == skippable_.begin() ||
      offset > after[-1].offset + after[-1].length) {
    return WrongOffset(offset);
  }
  while (blob_end_ < offset) {
    BH_ASSIGN(const Extent extent, plan.index.At(drafted_.size()));
    drafted_.push_back(false);
    blob_end_ = extent.end;
  }
  if (blob_end_ != offset) return WrongOffset(offset);
  while (file_end_ < offset) BH_TRY(NextFile(plan));
  position_ = offset;
  return {};
}

Result<void> Upload::WriteFiles(Plan& plan, std::string_view bytes) {
  if (bytes.size() > length() - position_) {
    return Fail(Code::kInvalid, "the stream goes on past the {} bytes that its manifest describes",
                length());
  }
  while (!bytes.empty()) {
    if (position_ == blob_end_) {
      BH_ASSIGN(const Extent extent, plan.index.At(drafted_.size()));
      blob_.emplace(BlobDraft(drafted_.size()));
      drafted_.push_back(true);
      blob_end_ = extent.end;
    }
    const std::string_view part = bytes.substr(0, blob_end_ - position_);
    const bool last = position_ + part.size() == blob_end_;
    Result<void> checked;
    Result<void> written;
    artifact::InParallel(
        part.size(), [&] { written = last ? blob_->Finish(part) : blob_->Append(part); },
        [&] { checked = CheckFiles(plan, part); });
    BH_TRY(checked);
    BH_TRY(written);
    bytes.remove_prefix(part.size());
  }
  return {};
}

Result<void> Upload::CheckFiles(Plan& plan, std::string_view bytes) {
  while (!bytes.empty()) {
    if (position_ == file_end_) BH_TRY(NextFile(plan));
    const std::string_view part = bytes.substr(0, file_end_ - position_);
    hash_.Add(part);
    position_ += part.size();
    bytes.remove_prefix(part.size());
    if (position_ == file_end_ && hash_.Finish() != file_.digest) {
      return Fail(Code::kInvalid,
                  "'{}' does not match its SHA-256 in the manifest; if it changed while it was "
                  "being stored, try again",
                  Excerpt(file_.path, 200));
    }
  }
  return {};
}

Result<void> Upload::NextFile(Plan& plan) {
  BH_ASSIGN(std::optional<ManifestEntry> file, ReadFileEntry(plan.manifest, files_, files_offset_));
  if (!file) return Fail(Code::kStorage, "the draft of a manifest was cut short; try again");
  file_ = std::move(*file);
  file_end_ += file_.size;
  return {};
}

Result<StoredArtifact> Upload::Finish() {
  if (artifact_.kind == ArtifactKind::kFile) {
    BH_TRY(blob_->Finish());
    artifact_.digest = hash_.Finish();
    artifact_.size = position_;
    return artifact_;
  }
  if (!planned()) return Fail(Code::kInvalid, "bad manifest: the stream stops before its 'end'");
  if (position_ != length()) {
    return Fail(Code::kInvalid,
                "the stream stops at {} of the {} bytes that its manifest describes", position_,
                length());
  }
  artifact_.size = content_size_;
  return artifact_;
}

Result<void> Upload::Publish(bool durable) {
  const auto publish = [&](const fs::path& draft, const Digest& name, const fs::path& path) {
    store_->ProtectFromCollection(name);
    return durable ? Replace(draft, path) : AddIfMissing(draft, path);
  };
  const Digest& digest = artifact_.digest;
  if (artifact_.kind == ArtifactKind::kFile) {
    BH_TRY(publish(BlobDraft(0), digest, store_->BlobPath(digest)));
  } else {
    BH_ASSIGN(Index index, OpenIndex());
    // The index goes first, so that a collection that begins meanwhile learns which blobs to keep.
    BH_TRY(publish(IndexDraft(), digest, store_->IndexPath(digest)));
    for (uint64_t position = 0; position < drafted_.size(); ++position) {
      if (!drafted_[position]) continue;
      BH_ASSIGN(const Extent extent, index.At(position));
      BH_TRY(publish(BlobDraft(position), extent.blob, store_->BlobPath(extent.blob)));
    }
  }
  return durable ? store_->SyncFolders(artifact_.kind) : Result<void>();
}

// What cannot be deleted now is deleted when the store is next opened.
void Upload::Discard() {
  const auto discard = [](const fs::path& draft) {
    unlink(draft.c_str());
    unlink(Replaced(draft).c_str());
  };
  if (planned() && !drafted_.empty()) discard(IndexDraft());
  for (uint64_t position = 0; position < drafted_.size(); ++position) {
    if (drafted_[position]) discard(BlobDraft(position));
  }
  drafted_.clear();
}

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
