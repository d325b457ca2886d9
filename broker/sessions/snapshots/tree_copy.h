#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <vector>

#include "base/result.h"

namespace bulkhead::snapshots {

// Makes one layer of several. It blocks.
struct TreeCopy {
  std::vector<std::filesystem::path> layers;  // The uppermost first.
  // How many of those may yet change. Their files are copied, and those of the rest are linked.
  size_t changing = 0;
  // What the copy will stand on. If given, it keeps only the whiteouts that hide something there.
  std::optional<std::vector<std::filesystem::path>> beneath;
  // A tree that never changes. A file that is the same there is linked instead of copied.
  std::vector<std::filesystem::path> earlier;
  std::stop_token stop;
};

// Keeps modes, owners, times of modification, holes and hard links; and no extended attribute or
// device. `to` must not exist, and is not made if none of the layers does. Gives the bytes copied.
Result<uint64_t> CopyTree(const TreeCopy& copy, const std::filesystem::path& to);

}  // namespace bulkhead::snapshots
