#pragma once

#include <memory>

#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/options.h"

namespace bulkhead::sandbox {

// Namespaces and a seccomp filter around the host's /usr, or around an image.
std::unique_ptr<Backend> MakeBubblewrap(Loop& loop, const SandboxesOptions& options);

}  // namespace bulkhead::sandbox
