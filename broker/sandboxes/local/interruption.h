#pragma once

// Telling a life that a logout or a shutdown of the host has ended from one that failed. Only what
// happens outside the sandbox counts, since an agent can signal its own processes.

#include "base/process.h"
#include "broker/sandboxes/backend/life_folder.h"

namespace bulkhead::sandbox {

// True already while it closes its files on its way out, and for a zombie.
bool IsExitingOrGone(const ProcessId& process);

// Whether the warden has reported a SIGTERM or SIGHUP that the broker did not send.
bool WardenWasInterrupted(const LifeFolder& folder);

// Whether the warden has been sent one of those signals, by anyone, and has not yet run.
bool WardenHasSignalPending(const LifeFolder& folder);

}  // namespace bulkhead::sandbox
