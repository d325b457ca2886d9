#pragma once

// Copies a tree, or flattens a stack of layers into one. The source may be hostile, and may change
// meanwhile. Holes are kept, and devices and extended attributes are left out.

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/result.h"

namespace bulkhead {

struct TreeCopy {
  std::vector<fs::path> layers;  // The uppermost first.
  // How many of `layers` may yet change. Their files are copied, and those of the rest are linked.
  size_t changing = 0;
  // What the copy will stand on. If given, it keeps only the whiteouts that hide something there.
  std::optional<std::vector<fs::path>> beneath;
  // A tree that never changes. A file that is the same there is linked instead of copied.
  std::vector<fs::path> earlier;
  std::stop_token stop;
};

// Makes the layer `to`, which must not exist, with the modes, owners, times, hard links, whiteouts
// and opaque folders of the source. It is not made if none of the layers exists. Gives the number
// of bytes that were copied.
Result<uint64_t> CopyTree(const TreeCopy& copy, const fs::path& to);

// Copies what `from` holds into the folder `to`, and keeps only permissions. Folders are merged,
// and anything else in the way is replaced, never written through. No part of a file is left after
// a failure. `describe` words the failure to write an entry, given its path from the top.
// A new folder also gets the permissions `folder_bits`, less the umask.
using FailureWording = std::function<std::string(const std::string& path)>;
Result<void> CopyInto(const fs::path& from, const fs::path& to, const FailureWording& describe,
                      mode_t folder_bits = S_IRWXU);

}  // namespace bulkhead
