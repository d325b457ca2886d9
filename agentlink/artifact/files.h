#pragma once

// File system calls that are relative to an open folder and follow no symlink in `name`'s last
// component. `shown` is what an error calls the file.

#include <sys/stat.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::artifact {

// Where a stream's bytes go.
using Sink = std::function<Result<void>(std::string_view bytes)>;

Result<Fd> OpenFolderAt(int folder, const char* name, std::string_view shown);
// For reading. It does not wait, should a FIFO have taken the file's place.
Result<Fd> OpenFileAt(int folder, const char* name, std::string_view shown);

// The names in a folder, by their bytes.
Result<std::vector<std::string>> ListFolder(int folder, std::string_view shown);

// Passes on a file from its start to its end, or its first `limit` bytes, and counts them.
Result<uint64_t> ReadInto(const Sink& sink, int file, std::string_view shown,
                          uint64_t limit = UINT64_MAX);
// The same to its end. If that is at `likely_size`, it takes a system call less to find out.
Result<uint64_t> ReadToEnd(const Sink& sink, int file, std::string_view shown,
                           uint64_t likely_size);

// "a FIFO", "a folder" and so on.
std::string_view DescribeType(mode_t mode);

// "cannot `verb` `shown`: the reason for errno".
Error Cannot(std::string_view verb, std::string_view shown);

}  // namespace bulkhead::artifact
