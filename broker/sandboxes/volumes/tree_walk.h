#pragma once

#include <filesystem>
#include <functional>

#include "base/result.h"

namespace bulkhead::sandbox {

// Given an open folder, the name of an entry in it, and whether that is itself a folder.
using EntryVisitor = std::function<Result<void>(int folder, const char* name, bool is_folder)>;

// Visits everything below `root`, a folder after what it holds. It is for trees that an agent has
// had: it follows no symlink, takes any depth with a few descriptors, and opens up folders whose
// mode shuts their owner out.
Result<void> WalkTree(const std::filesystem::path& root, const EntryVisitor& visit);

}  // namespace bulkhead::sandbox
