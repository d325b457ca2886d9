#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "topologies/model.h"

namespace bulkhead::control {

struct Difference {
  std::vector<std::string> changes;  // In words.
  std::set<std::string> restarted;   // The agents that would run differently.
};

using Seeds = std::map<std::string, std::string>;

Difference Compare(const topologies::Topology& before, const Seeds& seeds_before,
                   const topologies::Topology& after, const Seeds& seeds_after);

}  // namespace bulkhead::control
