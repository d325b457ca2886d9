#pragma once

// A tree's stream is stored as a row of blobs: its manifest, then each large file by itself and
// the small ones in packs. The tree's index, itself a blob, lists them.

#include <cstdint>

#include "base/path.h"
#include "protocol/artifacts/manifest.h"
#include "storage/blobs/blob.h"

namespace bulkhead::storage {

using artifact::Digest;

// One blob's place in a stream.
struct Extent {
  uint64_t size() const { return end - begin; }

  Digest blob;
  uint64_t begin = 0;
  uint64_t end = 0;
};

// Decides where packs end, by the content of their files and not their positions, so that a file
// changed, added or removed leaves the other packs as they were. The rule is part of the format.
class IndexWriter {
 public:
  explicit IndexWriter(fs::path path) : writer_(std::move(path)) {}

  // Add the manifest first, which is a blob by itself, and then each file in order.
  Result<void> AddManifest(const Digest& digest, uint64_t size);
  Result<void> AddFile(const Digest& digest, uint64_t size);
  Result<void> Finish();

 private:
  void AddToPack(const Digest& digest, uint64_t size);
  Result<void> EndBlob();

  BlobWriter writer_;
  artifact::Sha256 members_;
  Digest last_member_;
  uint64_t member_count_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
};

class Index {
 public:
  static Result<Index> Open(const fs::path& path);

  uint64_t count() const;
  Result<Extent> At(uint64_t position);  // Below count().
  // Returns the position of the blob that holds `offset`, or count() if none does.
  Result<uint64_t> Find(uint64_t offset);

 private:
  explicit Index(BlobReader reader) : reader_(std::move(reader)) {}

  BlobReader reader_;
};

}  // namespace bulkhead::storage
