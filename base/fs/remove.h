#pragma once

// Removes a tree, whatever an agent left in it. No symlink is followed, any depth takes only a few
// descriptors, and folders whose mode shuts out their owner are opened up for good. What is missing
// already, or is removed by someone else meanwhile, is no error.

#include <fcntl.h>

#include <functional>

#include "base/path.h"
#include "base/result.h"

namespace bulkhead {

// Removes a file, a symlink, or a folder with all that it holds. `path` starts from `parent`.
Result<void> RemoveTree(const fs::path& path, int parent = AT_FDCWD);

// Removes all that a folder holds.
Result<void> EmptyFolder(const fs::path& folder);

// The walk that removal makes, for other work that must reach every entry at any depth. It visits
// everything below `top`, a folder after its contents. `folder` is open, and holds `name`.
using BottomUpVisitor = std::function<Result<void>(int folder, const char* name, bool is_folder)>;
Result<void> WalkBottomUp(const fs::path& top, const BottomUpVisitor& visit, int parent = AT_FDCWD);

}  // namespace bulkhead
