#pragma once

// The files that `artifact` moves, and the least that moving them could cost.

#include <filesystem>
#include <string>

#include "base/result.h"

namespace bulkhead::bench {

// Like source code: 256 bytes to 16 KiB each, most of them small, and a hundred to a folder.
Result<void> MakeSampleTree(const std::filesystem::path& folder, uint64_t files);
Result<void> MakeSampleFile(const std::filesystem::path& path, uint64_t size);
// Gives one file in the middle of such a tree other content of the same size.
Result<void> ChangeSampleTree(const std::filesystem::path& folder, uint64_t files);

// Reads a file or a tree once, hashes each file, and writes `copy` unless that is empty. Gives a
// digest of all the names and contents.
Result<std::string> HashAndCopy(const std::string& path, const std::string& copy);

}  // namespace bulkhead::bench
