#pragma once

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::supervisor {

// Fails unless the other end of `client`, a TCP connection on the loopback, belongs to this
// process's user or to root. It also fails if that end is closed already, since the kernel then no
// longer knows whose it was.
Result<void> CheckPeerIsOwnUser(const Fd& client);

}  // namespace bulkhead::supervisor
