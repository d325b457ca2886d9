#pragma once

// Moves a volume into a remote box and back, in a process of its own.

#include "agentlink/supervisor/box.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

// Starts a process that does the box's half of a Transfer, and returns a socket to it.
Result<Fd> StartTransfer(const Transfer& transfer, const RunFolder& run);

}  // namespace bulkhead::supervisor
