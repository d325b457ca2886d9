#pragma once

// Describes a folder as a manifest, less what the user or git leaves out.

#include <filesystem>
#include <string>

#include "agentlink/artifact/digest_cache.h"
#include "agentlink/artifact/transfer.h"
#include "base/result.h"

namespace bulkhead::artifact {

// Hashes what is in `folder`, which is open at `path`, and returns its manifest.
Result<std::string> Walk(int folder, const std::filesystem::path& path, const PutOptions& options,
                         DigestCache* cache = nullptr);

// The size of a manifest together with all its files.
Result<uint64_t> StreamLength(std::string_view manifest);

}  // namespace bulkhead::artifact
