#pragma once

// What sandbox providers need done inside a box, whose image may have no program fit for it.

#include <span>

namespace bulkhead::guest {

// `agentlink guest boot serial|vsock HOSTNAME LIFETIME PROCESSES` is the first process of a virtual
// machine. It starts the supervisor, and ends the machine when that exits.
//
// `agentlink guest closed` succeeds once the name server cannot be reached, which shows that a
// cluster enforces its network policy.
int Main(std::span<char*> words);

}  // namespace bulkhead::guest
