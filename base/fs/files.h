#pragma once

// Opens and lists files and folders: the calls on which the rest of base/fs is built. A function
// that takes an open `folder` follows no symlink in the last part of `name`, and `shown` is what
// its errors call the file. Everything in base/fs blocks, and may run on any thread.

#include <sys/stat.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead {

// "cannot `verb` `shown`: the reason for errno".
Error Cannot(std::string_view verb, std::string_view shown);

// "a FIFO", "a folder" and so on.
std::string_view DescribeType(mode_t mode);

// The type and permissions of an entry, or 0 if there is none.
mode_t ModeAt(int folder, const char* name);

Result<Fd> OpenFolderAt(int folder, const char* name, std::string_view shown);
// Opens a file for reading. It does not wait, should a FIFO have taken the file's place.
Result<Fd> OpenFileAt(int folder, const char* name, std::string_view shown);
Result<std::string> ReadLinkAt(int folder, const char* name, std::string_view shown);

// Visits the names in a folder in any order, in constant memory. `type` is a dirent's d_type.
using NameVisitor = std::function<Result<void>(const char* name, unsigned char type)>;
Result<void> ForEachName(int folder, std::string_view shown, const NameVisitor& visit);
// The names in a folder, sorted by their bytes.
Result<std::vector<std::string>> ListFolder(int folder, std::string_view shown);

// The sorted names in a trusted folder. One that is missing or cannot be read has none.
std::vector<std::string> NamesIn(const fs::path& folder);

// Creates a trusted folder and those above it, as `mkdir -p` does.
Result<void> MakeFolders(const fs::path& folder);

// Whether `path` is `folder` or lies in it, going by their spelling alone.
bool IsWithin(const fs::path& path, const fs::path& folder);

}  // namespace bulkhead
