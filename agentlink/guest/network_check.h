#pragma once

// Checks from inside a pod that Kubernetes really enforces its network policy.

#include "base/result.h"

namespace bulkhead::guest {

// A cluster accepts a network policy whether or not anything enforces it, and enforces it some time
// later. So this dials the name server in /etc/resolv.conf, which every pod can otherwise reach,
// until that fails. It gives up after 10 s.
Result<void> AwaitClosedNetwork();

}  // namespace bulkhead::guest
