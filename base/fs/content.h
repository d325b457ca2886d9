#pragma once

// Reads and copies the bytes of open files. `shown` is what an error calls the file.

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace bulkhead {

// Takes the next piece of a stream. Its failure ends the stream.
using ByteSink = std::function<Result<void>(std::string_view bytes)>;

// Passes on a file from its start to its end, or its first `limit` bytes, and counts the bytes.
// If the file ends at `likely_size`, finding that out takes one system call less.
Result<uint64_t> ReadInto(const ByteSink& sink, int file, std::string_view shown,
                          uint64_t limit = UINT64_MAX, uint64_t likely_size = UINT64_MAX);

// Copies from one file's position to the other's, until the end or `limit` bytes, and counts them.
// Blocks are shared where the file system can. `advance` is told of each step, and may fail.
Result<uint64_t> CopyBytes(int from, int to, std::string_view shown, uint64_t limit = UINT64_MAX,
                           const std::function<Result<void>(uint64_t bytes)>& advance = nullptr);

struct FileExtent {
  off_t start = 0;
  off_t end = 0;
};

// The first `size` bytes of a file, less its holes. The last extent is empty, and is at `size`.
// This moves the file's position.
std::vector<FileExtent> ExtentsOf(int file, off_t size);

}  // namespace bulkhead
