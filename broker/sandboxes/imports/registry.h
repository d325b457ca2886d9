#pragma once

// Pulls an image from a registry.

#include <string>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/imports/job.h"

namespace bulkhead::imports {

// Has skopeo copy "docker://..." to an OCI layout in the empty folder `scratch`, and returns the
// layout's folder. skopeo has the broker's environment, and so its proxies and logins.
Result<fs::path> Pull(const std::string& reference, const fs::path& scratch, const ImportJob& job);

// Whether the reference names a registry on this machine, which need not speak TLS.
bool IsOnLoopback(const std::string& reference);

}  // namespace bulkhead::imports
