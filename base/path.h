#pragma once

// The standard file system library, under the short name that the whole source uses.

#include <filesystem>

namespace bulkhead {

namespace fs = std::filesystem;

}  // namespace bulkhead
