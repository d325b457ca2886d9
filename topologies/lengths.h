#pragma once

// What Linux lets a new process have as its arguments and variables.

#include <map>
#include <string>

#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::topologies {

// Fails if the agent's `run` and variables are too long together. `secrets` has values by name, and
// one that it lacks counts as empty.
Result<void> CheckTotalLength(const Topology& topology, const Agent& agent,
                              const std::map<std::string, std::string>& secrets);

}  // namespace bulkhead::topologies
