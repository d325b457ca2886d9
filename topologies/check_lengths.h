#pragma once

// Checks commands and variables against the lengths that Linux allows a new process.

#include <map>
#include <string>

#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::topologies {

// Fails if the agent's `run` and variables are too long together. `secrets` has values by name, and
// a secret that is missing from it counts as empty.
Result<void> CheckTotalLength(const Topology& topology, const Agent& agent,
                              const std::map<std::string, std::string>& secrets);

}  // namespace bulkhead::topologies
