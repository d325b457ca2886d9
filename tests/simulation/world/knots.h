#pragma once

#include "tests/simulation/world/world.h"

namespace bulkhead::simulation {

// Ways for the agents to mislead the core, to show that both kinds of mistake would be noticed.
enum class Pretence {
  kNone,
  kNeverSaySerial,    // So deadlocks are missed.
  kGoOnWhileWaiting,  // So false ones are found.
};

// Runs agents that ask, wait for, forward to and lock each other out at random, through deaths,
// approvals and restarts of the broker. It knows nothing of how the core finds a deadlock:
//
// - None is missed, if all the work ends wherever every agent handles one message at a time.
// - None is false, if the refused call would never have been answered. To see that, a copy of the
//   world from just before runs on, with nothing refused and every agent finishing what it can.
Run SimulateKnots(uint64_t seed, Pretence pretence = Pretence::kNone);

}  // namespace bulkhead::simulation
