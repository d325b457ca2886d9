#pragma once

#include <string>
#include <vector>

#include "topologies/model.h"

namespace bulkhead::topologies {

// Cycles of messages that no budget and no approval bounds: one for each group of names that can
// all reach each other, from an agent back to that agent. Replies and boards make no cycle.
std::vector<std::vector<std::string>> UnboundedCycles(const Topology& topology);

// A warning for each of the first few.
std::vector<std::string> CycleWarnings(const Topology& topology);

}  // namespace bulkhead::topologies
