#pragma once

// Compares the entries of two trees.

#include <string>
#include <vector>

#include "base/fs/layered_folder.h"
#include "base/result.h"

namespace bulkhead {

// The sorted names that are in one folder or the other.
Result<std::vector<std::string>> NamesInEither(const LayeredFolder& one,
                                               const LayeredFolder& other);

// Whether two regular files have the same bytes.
Result<bool> HaveSameContent(const LayeredFolder::Entry& one, const LayeredFolder::Entry& other);

// The entry if it is a file or a symlink. Folders count only by what is in them, and FIFOs, sockets
// and whiteouts not at all.
LayeredFolder::MaybeEntry IfContent(LayeredFolder::MaybeEntry entry);

// Whether git would see no change between two results of IfContent.
Result<bool> AreSame(const LayeredFolder::MaybeEntry& one, const LayeredFolder::MaybeEntry& other);

}  // namespace bulkhead
