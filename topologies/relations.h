#pragma once

// Look-ups in a topology that has passed its checks. The results point into the topology.

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "topologies/model.h"

namespace bulkhead::topologies {

// Both return null if nothing has that name.
const Template* FindTemplate(const Topology& topology, std::string_view name);
const Service* FindService(const Topology& topology, std::string_view name);

// The templates that `base` is made of, in the order in which they are baked.
std::vector<const Template*> Lineage(const Topology& topology, const Base& base);

// The names of the secrets that agents and services' headers use.
std::set<std::string> SecretsNeeded(const Topology& topology);

}  // namespace bulkhead::topologies
