#pragma once

// How the web API looks at an agent's files: the hidden command `agentlink browse` runs in the
// sandbox, so an image needs no ls or cat, and the host opens no path of the agent's.

#include <string>
#include <vector>

#include "protocol/link/folder_listing.h"

namespace bulkhead::cli {

// The command lines that print a packed FolderListing, and the content of a regular file.
std::vector<std::string> ListFolderCommand(const std::string& path);
std::vector<std::string> PrintFileCommand(const std::string& path);
// `agentlink browse WORDS`. Gives the exit code.
int BrowseMain(const std::vector<std::string>& words);

}  // namespace bulkhead::cli
