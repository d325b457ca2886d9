#pragma once

#include <map>
#include <string>
#include <vector>

#include "topologies/model.h"

namespace bulkhead::topologies {

// What each agent's `tools` expose, a line each, from whoever has looked on the host.
using ToolNotes = std::map<std::string, std::vector<std::string>>;

// Who may reach whom, in three forms. Each is whole lines, and safe for a terminal.
std::string ListFlows(const Topology& topology, const ToolNotes& tools = {});
std::string MermaidGraph(const Topology& topology);
std::string DotGraph(const Topology& topology);

}  // namespace bulkhead::topologies
