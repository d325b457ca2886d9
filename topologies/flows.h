#pragma once

// Describes who may reach whom in a topology, for `bulkhead check`.

#include <map>
#include <string>
#include <vector>

#include "topologies/model.h"

namespace bulkhead::topologies {

// For each agent, lines that say what its `tools` expose. The caller finds these on the host.
using ToolNotes = std::map<std::string, std::vector<std::string>>;

// Each function returns whole lines that are safe for a terminal.
std::string ListFlows(const Topology& topology, const ToolNotes& tools = {});
std::string MermaidGraph(const Topology& topology);
std::string DotGraph(const Topology& topology);

}  // namespace bulkhead::topologies
