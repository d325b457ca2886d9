#pragma once

// Making a sandbox on this host.

#include "base/fd.h"
#include "broker/sandboxes/backend/seed_delivery.h"
#include "broker/sandboxes/cgroups/life_limits.h"
#include "broker/sandboxes/local/isolation.h"

namespace bulkhead::sandbox {

// Returns a pidfd of the sandbox's warden. It blocks. `seed` is filled in even if a later step
// fails, since the volume has been changed by then.
Result<Fd> LaunchSandbox(LifeSpec spec, const SandboxesOptions& options, Isolation& isolation,
                         cgroups::LifeLimits& limits, SeedDelivery& seed);

}  // namespace bulkhead::sandbox
