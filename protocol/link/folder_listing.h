#pragma once

// What `agentlink browse` prints of a folder in its sandbox, and the web API passes on.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "protocol/wire/fields.h"
#include "protocol/wire/values.h"

namespace bulkhead::cli {

struct FolderListing {
  static constexpr size_t kMostEntries = 5000;

  enum class Kind { kFile, kFolder, kSymlink, kOther };
  struct Entry {
    wire::Body name;  // Binary unless it is UTF-8.
    Kind kind = Kind::kOther;
    uint64_t size = 0;

    BH_FIELDS(name, kind, size)
  };

  std::vector<Entry> entries;  // By name.
  bool more = false;

  BH_FIELDS(entries, more)
};
BH_ENUM_NAMES(FolderListing::Kind, "file", "folder", "symlink", "other")

}  // namespace bulkhead::cli
