#pragma once

// Reads and writes one blob of the artifact store. A blob on disk is its bytes in blocks, each
// followed by a checksum, so that any part can be read and checked without the rest. Only the last
// block is short, and it may be empty.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"
#include "base/units.h"

namespace bulkhead::storage {

inline constexpr uint64_t kBlobBlock = 64 * kKiB;

// Writes a blob. It holds no descriptor between calls, so an upload that stalls costs none.
class BlobWriter {
 public:
  explicit BlobWriter(fs::path path) : path_(std::move(path)) {}

  Result<void> Append(std::string_view bytes) { return Write(bytes, /*last=*/false); }
  Result<void> Finish(std::string_view bytes = {}) { return Write(bytes, /*last=*/true); }

 private:
  Result<void> Write(std::string_view bytes, bool last);

  fs::path path_;
  std::string pending_;  // Less than a block.
  uint64_t blocks_ = 0;
};

// Reads a blob. Every call fails with kStorage if the blob is missing or damaged.
class BlobReader {
 public:
  // If `size` is given, a blob of any other size counts as damaged.
  static Result<BlobReader> Open(const fs::path& path, std::optional<uint64_t> size = {});

  uint64_t size() const { return size_; }

  // Returns the bytes from `offset`, which is at most size(), to the end of its block. The view is
  // valid until the next call.
  Result<std::string_view> At(uint64_t offset);
  // Appends `length` bytes from `offset`.
  Result<void> Read(uint64_t offset, uint64_t length, std::string& out);
  // Reads the whole blob, and checks every checksum.
  Result<void> Check();

 private:
  Result<void> CheckBlocks(uint64_t from, uint64_t until);

  fs::path path_;
  Fd file_;
  uint64_t size_ = 0;
  std::string block_;
  std::optional<uint64_t> loaded_;  // The number of the block in `block_`.
};

// Stored numbers are 8 bytes, least significant first.
void AppendLittle(std::string& out, uint64_t number);
uint64_t ReadLittle(std::string_view bytes);

// Makes the kStorage error "the artifact store cannot `verb` `path`: ..." from the errno `number`.
Error StoreError(int number, std::string_view verb, const fs::path& path);

// Makes a file or a folder durable.
Result<void> SyncPath(const fs::path& path);

}  // namespace bulkhead::storage
