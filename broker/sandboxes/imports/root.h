#pragma once

// Root file systems from outside: a Base of the kind kPath or kRegistry.

#include <map>
#include <stop_token>
#include <string>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/imports/job.h"
#include "protocol/wire/fields.h"
#include "topologies/model.h"

namespace bulkhead::imports {

// What an image says beside its files. Both are empty for a plain root file system.
struct ImageConfig {
  std::map<std::string, std::string> env;
  std::string workdir;  // Absolute, or empty.

  bool operator==(const ImageConfig&) const = default;
  BH_FIELDS(env, workdir)
};

// 64 hex digits that change when the source does. It reads no content and uses no network: a file
// or folder is known by its names, sizes and times, and an image in a registry by its reference.
Result<std::string> RootKey(const topologies::Base& base, const fs::path& home,
                            const std::stop_token& stop = {});

// Fills `job.into` with the root file system, its layers flattened. Nothing is written elsewhere,
// but for a scratch folder beside `into`, which is gone on return. The result has no device,
// setuid bit or extended attribute, and its owner can read all of it. Its symlinks are the
// image's, and may point anywhere.
Result<ImageConfig> ImportRoot(const topologies::Base& base, const ImportJob& job);

}  // namespace bulkhead::imports
