#pragma once

// The leak check of docs/leaks.md, for a topology that has passed its other checks.

#include <string>
#include <vector>

#include "topologies/data_paths.h"

namespace bulkhead::topologies {

// Each explanation searches the whole topology several times.
inline constexpr size_t kMostExplained = 10;

struct Cut {
  Arrow arrow;
  Closure closure = Closure::kRemove;
};

// An agent, or a template's setup, that both kinds of data reach and that has a way out.
struct Leak {
  std::string name;
  TopologyLocation place;
  // Only the first kMostExplained leaks have the rest.
  std::string private_path;
  std::string untrusted_path;
  std::vector<Arrow> exits;
  std::vector<std::vector<Cut>> remedies;  // All the cuts of any one of them end this leak.
};

std::vector<Leak> FindLeaks(const Topology& topology);

// The lines that follow an error's first, indented.
std::string Explain(const Leak& leak);

struct Exposure {
  std::string agent;
  bool to_private = false;
  bool to_untrusted = false;
  bool way_out = false;
};

// One for each agent, or none if nothing has a label.
std::vector<Exposure> Exposures(const Topology& topology);

}  // namespace bulkhead::topologies
