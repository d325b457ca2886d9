#pragma once

// A blob on disk is its bytes in blocks, each followed by a checksum, so that any part can be read
// and checked without the rest. Only the last block is short, and it may be empty.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"
#include "base/units.h"

namespace bulkhead::storage {

inline constexpr uint64_t kBlobBlock = 64 * kKiB;

// Holds no descriptor between calls, so an upload that stalls costs none.
class BlobWriter {
 public:
  explicit BlobWriter(std::filesystem::path path) : path_(std::move(path)) {}

  Result<void> Append(std::string_view bytes) { return Write(bytes, /*last=*/false); }
  Result<void> Finish(std::string_view bytes = {}) { return Write(bytes, /*last=*/true); }

 private:
  Result<void> Write(std::string_view bytes, bool last);

  std::filesystem::path path_;
  std::string pending_;  // Less than a block.
  uint64_t blocks_ = 0;
};

// Fails with kStorage on a blob that is missing or damaged.
class BlobReader {
 public:
  // A blob that is not of `size` is damaged.
  static Result<BlobReader> Open(const std::filesystem::path& path,
                                 std::optional<uint64_t> size = {});

  uint64_t size() const { return size_; }

  // The bytes from `offset`, which is at most size(), to the end of its block. They last until the
  // next call.
  Result<std::string_view> At(uint64_t offset);
  // Appends `length` bytes from `offset`.
  Result<void> Read(uint64_t offset, uint64_t length, std::string& out);
  // Reads all of it.
  Result<void> Check();

 private:
  Result<void> CheckBlocks(uint64_t from, uint64_t until);

  std::filesystem::path path_;
  Fd file_;
  uint64_t size_ = 0;
  std::string block_;
  std::optional<uint64_t> loaded_;  // Which block that is.
};

// Stored numbers are 8 bytes, least significant first.
void AppendLittle(std::string& out, uint64_t number);
uint64_t ReadLittle(std::string_view bytes);

// "the artifact store cannot `verb` `path`: ...", with kStorage whatever `number` is.
Error StoreError(int number, std::string_view verb, const std::filesystem::path& path);

// Makes a file or a folder durable.
Result<void> SyncPath(const std::filesystem::path& path);

}  // namespace bulkhead::storage
