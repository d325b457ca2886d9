#pragma once

// Making a sandbox on this host.

#include <stop_token>

#include "base/fd.h"
#include "broker/sandboxes/backend/seed_delivery.h"
#include "broker/sandboxes/cgroups/life_limits.h"
#include "broker/sandboxes/local/isolation.h"

namespace bulkhead::sandbox {

// Returns a pidfd of the sandbox's warden. It blocks. `seed` is filled in even if a later step
// fails, since the volume has been changed by then. A stop of `killed` fails it with kCancelled,
// unless the volume is already being prepared.
Result<Fd> LaunchSandbox(LifeSpec spec, const SandboxesOptions& options, Isolation& isolation,
                         cgroups::LifeLimits& limits, SeedDelivery& seed,
                         const std::stop_token& killed);

}  // namespace bulkhead::sandbox
