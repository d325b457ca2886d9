#pragma once

#include <string>

#include "topologies/model.h"

namespace bulkhead::topologies {

// Who may reach whom, in three forms. Each is whole lines, and safe for a terminal.
std::string ListFlows(const Topology& topology);
std::string MermaidGraph(const Topology& topology);
std::string DotGraph(const Topology& topology);

}  // namespace bulkhead::topologies
