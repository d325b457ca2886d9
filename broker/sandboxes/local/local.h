#pragma once

#include <memory>

#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/options.h"

namespace bulkhead::sandbox {

// No sandbox: the supervisor runs on the host, as the broker's user.
std::unique_ptr<Backend> MakeLocal(Loop& loop, const SandboxesOptions& options);

}  // namespace bulkhead::sandbox
