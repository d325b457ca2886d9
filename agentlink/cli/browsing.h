#pragma once

// How the web API looks at an agent's files: the hidden command `agentlink browse` runs in the
// sandbox, so an image needs no ls or cat, and the host opens no path of the agent's.

#include <string>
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

// The first prints a packed FolderListing, and the second the content of a regular file.
std::vector<std::string> ListFolderCommand(const std::string& path);
std::vector<std::string> PrintFileCommand(const std::string& path);
// `agentlink browse WORDS`. Gives the exit code.
int BrowseMain(const std::vector<std::string>& words);

}  // namespace bulkhead::cli
