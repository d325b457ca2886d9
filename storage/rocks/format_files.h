#pragma once

// The small text files FORMAT and EPOCH, which are read before RocksDB is opened.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/path.h"
#include "base/result.h"

namespace bulkhead::storage {

// Puts the length and checksum of `text` in a line before it.
std::string Seal(std::string_view text);
// The text of a sealed file. Whatever follows that text in the file is ignored.
Result<std::string> ReadSealed(const fs::path& file);

// Starts a store in a folder that holds none. Then checks its format, and returns the epoch of
// its last opening, which is 0 for a new one.
Result<uint32_t> CheckFormatAndReadEpoch(const fs::path& folder);
// The epoch is on disk on return.
Result<void> WriteEpoch(const fs::path& folder, uint32_t epoch);

// Makes the error that says that the store is damaged, how, and what can be done.
Error Damaged(const fs::path& folder, std::string_view problem);

}  // namespace bulkhead::storage
