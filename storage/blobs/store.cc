#include "storage/blobs/store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::storage {
namespace {

using wire::ArtifactKind;

constexpr std::string_view kFormat = "1\n";
constexpr const char* kBlobs = "blobs";
constexpr const char* kTrees = "trees";
constexpr const char* kDrafts = "drafts";

bool IsMissing(const fs::path& path) { return access(path.c_str(), F_OK) != 0 && errno == ENOENT; }

Result<void> MakeFolder(const fs::path& path) {
  if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return {};
  return FailErrno("cannot make {}", path.native());
}

template <class Visit>
Result<void> ForEachFile(const fs::path& folder, const Visit& visit) {
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    BH_TRY(visit(at->path()));
  }
  return error ? StoreError(error.value(), "list", folder) : Result<void>();
}

Result<void> Delete(const fs::path& path) {
  return unlink(path.c_str()) == 0 ? Result<void>() : StoreError(errno, "delete", path);
}

}  // namespace

Result<std::shared_ptr<BlobStore>> BlobStore::Open(const fs::path& folder) {
  const fs::path format_file = folder / "format";
  const bool fresh = IsMissing(format_file);
  if (!fresh) {
    BH_ASSIGN(const std::string format, ReadFile(format_file, kKiB));
    if (format != kFormat) {
      return Fail(Code::kUnsupported,
                  "the artifacts in {} have format '{}', which this version cannot read; use a "
                  "newer Bulkhead, or another BULKHEAD_HOME",
                  folder.native(), Excerpt(format.substr(0, format.find('\n'))));
    }
  }
  BH_TRY(MakeFolder(folder));
  for (const char* name : {kBlobs, kTrees, kDrafts}) BH_TRY(MakeFolder(folder / name));
  if (fresh) {
    BH_TRY(ReplaceFile(format_file, kFormat, /*sync=*/true));
    BH_TRY(SyncFolder(folder / ".."));
  }
  BH_TRY(ForEachFile(folder / kDrafts, Delete));
  return std::make_shared<BlobStore>(folder);
}

fs::path BlobStore::BlobPath(const Digest& blob) const { return folder_ / kBlobs / blob.hex(); }
fs::path BlobStore::IndexPath(const Digest& tree) const { return folder_ / kTrees / tree.hex(); }
fs::path BlobStore::NewDraft() { return folder_ / kDrafts / std::to_string(++drafts_); }

Result<BlobStore::Piece> BlobStore::Read(const StoredArtifact& artifact, uint64_t offset,
                                         uint64_t length) const {
  Piece piece;
  const auto read = [&](const Extent& extent) -> Result<void> {
    BH_ASSIGN(BlobReader blob, BlobReader::Open(BlobPath(extent.blob), extent.size()));
    const uint64_t from = offset + piece.data.size();
    return blob.Read(from - extent.begin, std::min(offset + length, extent.end) - from, piece.data);
  };
  const auto fit = [&](uint64_t total) {
    piece.total = total;
    offset = std::min(offset, total);
    length = std::min(length, total - offset);
    piece.data.reserve(length);
  };
  if (artifact.kind == ArtifactKind::kFile) {
    fit(artifact.size);
    BH_TRY(read({.blob = artifact.digest, .end = artifact.size}));
    return piece;
  }
  BH_ASSIGN(Index index, Index::Open(IndexPath(artifact.digest)));
  BH_ASSIGN(const Extent last, index.At(index.count() - 1));
  fit(last.end);
  BH_ASSIGN(uint64_t position, index.Find(offset));
  while (piece.data.size() < length) {
    BH_ASSIGN(const Extent extent, index.At(position++));
    BH_TRY(read(extent));
  }
  return piece;
}

Result<void> BlobStore::Sync(std::span<const StoredArtifact> artifacts) const {
  Result<void> first;
  for (const StoredArtifact& artifact : artifacts) {
    if (auto synced = SyncFiles(artifact); !synced && first) first = synced;
  }
  const Result<void> folders = SyncFolders(ArtifactKind::kTree);
  return first ? folders : first;
}

Result<void> BlobStore::SyncFiles(const StoredArtifact& artifact) const {
  if (artifact.kind == ArtifactKind::kFile) return SyncPath(BlobPath(artifact.digest));
  BH_ASSIGN(Index index, Index::Open(IndexPath(artifact.digest)));
  for (uint64_t position = 0; position < index.count(); ++position) {
    BH_ASSIGN(const Extent extent, index.At(position));
    BH_TRY(SyncPath(BlobPath(extent.blob)));
  }
  return SyncPath(IndexPath(artifact.digest));
}

Result<void> BlobStore::SyncFolders(ArtifactKind kind) const {
  BH_TRY(SyncPath(folder_ / kBlobs));
  return kind == ArtifactKind::kTree ? SyncPath(folder_ / kTrees) : Result<void>();
}

class ArtifactPin {
 public:
  ArtifactPin(std::shared_ptr<BlobStore> store, const Digest& artifact) : store_(std::move(store)) {
    const std::scoped_lock lock(store_->pins_mutex_);
    entry_ = store_->pins_.insert(artifact);
  }
  ~ArtifactPin() {
    const std::scoped_lock lock(store_->pins_mutex_);
    store_->pins_.erase(entry_);
  }

 private:
  std::shared_ptr<BlobStore> store_;
  std::multiset<Digest>::iterator entry_;
};

std::shared_ptr<ArtifactPin> BlobStore::Pin(const Digest& artifact) {
  return std::make_shared<ArtifactPin>(shared_from_this(), artifact);
}

void BlobStore::BeginCollection() {
  const std::scoped_lock lock(pins_mutex_, sweep_mutex_);
  BH_CHECK(!protected_);
  protected_.emplace();
  pinned_at_start_.assign(pins_.begin(), pins_.end());
}

void BlobStore::ProtectFromCollection(const Digest& name) {
  const std::scoped_lock lock(sweep_mutex_);
  if (protected_) protected_->insert(name);
}

Result<void> BlobStore::Collect(std::span<const Digest> live) {
  const auto collect = [&]() -> Result<void> {
    std::vector<Digest> kept = std::exchange(pinned_at_start_, {});
    kept.insert(kept.end(), live.begin(), live.end());
    BH_ASSIGN(const std::vector<Digest> marked, Mark(std::move(kept)));
    BH_TRY(Sweep(folder_ / kTrees, marked));
    return Sweep(folder_ / kBlobs, marked);
  };
  Result<void> collected = collect();
  const std::scoped_lock lock(sweep_mutex_);
  protected_.reset();
  return collected;
}

// Returns the artifacts and their trees' blobs, sorted. A pinned tree may have no index yet. The
// index is the first thing that an upload publishes, so all of that tree will be protected.
Result<std::vector<Digest>> BlobStore::Mark(std::vector<Digest> artifacts) const {
  const auto condense = [](std::vector<Digest>& digests) {
    std::ranges::sort(digests);
    digests.erase(std::unique(digests.begin(), digests.end()), digests.end());
  };
  condense(artifacts);
  std::vector<Digest> marked = artifacts;
  size_t distinct = marked.size();
  for (const Digest& artifact : artifacts) {
    if (IsMissing(IndexPath(artifact))) continue;
    BH_ASSIGN(Index index, Index::Open(IndexPath(artifact)));
    for (uint64_t position = 0; position < index.count(); ++position) {
      BH_ASSIGN(const Extent extent, index.At(position));
      marked.push_back(extent.blob);
    }
    if (marked.size() > 2 * distinct) {  // Versions of a tree repeat most of their blobs.
      condense(marked);
      distinct = marked.size();
    }
  }
  condense(marked);
  return marked;
}

Result<void> BlobStore::Sweep(const fs::path& folder, std::span<const Digest> marked) {
  return ForEachFile(folder, [&](const fs::path& path) -> Result<void> {
    const std::optional<Digest> name = Digest::FromHex(path.filename().native());
    if (!name || std::ranges::binary_search(marked, *name)) return {};
    // The file's blocks are freed when this descriptor closes, which is after the lock is released.
    // So uploads do not wait for that.
    const Result<Fd> held = bulkhead::Open(path, O_PATH);
    const std::scoped_lock lock(sweep_mutex_);
    return !protected_ || protected_->contains(*name) ? Result<void>() : Delete(path);
  });
}

}  // namespace bulkhead::storage
