#pragma once

// An image in a folder: an OCI layout, or what `docker save` archives.

#include <string>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/imports/job.h"
#include "broker/sandboxes/imports/root.h"

namespace bulkhead::imports {

bool IsImage(const fs::path& folder);

// Flattens the layers for this machine's architecture into the job's folder. Every digest is
// checked before what it names is used. `tag` may be empty if there is one image.
Result<ImageConfig> FlattenImage(const fs::path& folder, const std::string& tag,
                                 const ImportJob& job);

}  // namespace bulkhead::imports
