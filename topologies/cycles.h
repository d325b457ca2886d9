#pragma once

// Finds the cycles of links in which messages could go round for ever.

#include <string>
#include <vector>

#include "topologies/model.h"

namespace bulkhead::topologies {

// Returns the cycles that no budget and no approval bounds: one for each group of names that can
// all reach each other, from an agent back to that agent. Replies and boards make no cycle.
std::vector<std::vector<std::string>> UnboundedCycles(const Topology& topology);

// Returns a warning for each of the first few unbounded cycles.
std::vector<std::string> CycleWarnings(const Topology& topology);

}  // namespace bulkhead::topologies
