#pragma once

// A session in one file; docs/internals/formats.md has the format. Everything here blocks.

#include "base/path.h"
#include "broker/sandboxes/imports/job.h"
#include "broker/sandboxes/templates/cache.h"
#include "broker/secrets/secrets.h"
#include "broker/sessions/snapshots/snapshot.h"
#include "protocol/control/snapshot_calls.h"
#include "storage/blobs/store.h"

namespace bulkhead::snapshots {

inline constexpr uint32_t kBundleFormat = 1;

// What ends the file.
struct BundleLabel {
  uint32_t format = kBundleFormat;
  std::string name;                    // An export's session.
  uint64_t size = 0;                   // Of all that comes before it.
  std::string digest;                  // Of those same bytes.
  std::optional<uint64_t> index_size;  // Of a backup, whose BackupIndex is just before the label.

  BH_FIELDS(format, name, size, digest, index_size)
};

// What a tar archive cannot say of an overlay's layer, by path in the archive.
struct OverlayMarks {
  std::vector<wire::Bytes> whiteouts;
  std::vector<wire::Bytes> opaque;

  BH_FIELDS(whiteouts, opaque)
};

// zstd passes over a frame that starts like this, so `tar` can read the file as it is.
inline constexpr std::string_view kSkippedFrame = "\x50\x2a\x4d\x18";
inline constexpr size_t kLabelFrameSize = 512;

struct SharedStores {
  std::shared_ptr<storage::BlobStore> blobs;
  fs::path layers;  // The template cache.
};

// Wherever one of `secrets` stands, the file has asterisks.
Result<SessionExport::Answer> WriteBundle(const Snapshot& snapshot, const SharedStores& stores,
                                          const secrets::Secrets& secrets, const fs::path& file,
                                          const std::stop_token& stop);

Result<BundleLabel> ReadLabel(const Fd& file);

// Checks the file, and unpacks it in `job.into`.
Result<BundleLabel> UnpackArchive(const Fd& file, const imports::ImportJob& job);

// What unpacked snapshots stand on.
struct SnapshotNeeds {
  std::vector<std::pair<sandbox::Layer, templates::CacheEntry>> layers;  // Ready for the cache.
  // Of their artifacts, which are in the store.
  std::vector<std::shared_ptr<storage::ArtifactPin>> pins;
};

// After UnpackArchive. The file's layers that are in `kept` keep their names, and any other name of
// a layer gets a new one, also in the snapshots.
Result<SnapshotNeeds> AdoptNeeds(const BundleLabel& label, const std::vector<Snapshot>& snapshots,
                                 const std::set<std::string>& kept, const SharedStores& stores,
                                 const imports::ImportJob& job);

struct UnpackedBundle {
  Snapshot snapshot;
  SnapshotNeeds needs;
};

Result<UnpackedBundle> UnpackBundle(const Fd& file, const SharedStores& stores,
                                    const imports::ImportJob& job);

// Of a file's first `size` bytes.
Result<std::string> DigestOfStart(const Fd& file, uint64_t size, const std::stop_token& stop);

}  // namespace bulkhead::snapshots
