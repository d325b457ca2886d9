#pragma once

// Lenient look-ups in the host's file system, for finding tools and repositories.

#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"

namespace bulkhead::imports {

inline constexpr int kMaxSymlinks = 40;  // On the way to one file, as in Linux.

// `text` without the white space at either end.
std::string Trimmed(std::string_view text);

// `folder`, then each folder above it.
std::vector<fs::path> Upwards(fs::path folder);

// These follow symlinks, and take what cannot be reached to be missing.
bool IsFile(const fs::path& path);
bool IsFolder(const fs::path& path);

// The text of a small file, or nothing.
std::string TextOf(const fs::path& file);

}  // namespace bulkhead::imports
