#pragma once

#include <memory>

#include "broker/sandbox/backend.h"
#include "broker/sandbox/sandboxes.h"

namespace bulkhead::sandbox {

// Namespaces and a seccomp filter around the host's /usr, or around an image.
std::unique_ptr<Backend> MakeBubblewrap(Loop& loop, const Options& options);

}  // namespace bulkhead::sandbox
