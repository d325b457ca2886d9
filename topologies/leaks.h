#pragma once

// The leak check of docs/reference/leak-check.md, for a topology that has passed its other checks.

#include <string>
#include <vector>

#include "topologies/checks.h"

namespace bulkhead::topologies {

// Only so many leaks are explained, since each explanation searches the topology several times.
inline constexpr size_t kMostExplained = 10;

// A link, or an entry in a template's `links`.
struct Arrow {
  std::string from;
  std::string to;
};

// The smallest change to an arrow that closes a data path.
enum class LinkFix { kApprove, kNoReplies, kRemove };

struct LinkChange {
  Arrow arrow;
  LinkFix fix = LinkFix::kRemove;
};

// An agent, or a template's setup, that gets private data and untrusted text and has a way out.
struct Leak {
  std::string name;
  TopologyLocation place;
  // The members below are set only in the first kMostExplained leaks.
  std::string private_path;
  std::string untrusted_path;
  std::vector<Arrow> exits;
  // Making all the changes of any one remedy ends this leak.
  std::vector<std::vector<LinkChange>> remedies;
};

std::vector<Leak> FindLeaks(const Topology& topology);

// Returns the indented lines that follow the first line of a leak's error.
std::string Explain(const Leak& leak);

struct Exposure {
  std::string agent;
  bool to_private = false;
  bool to_untrusted = false;
  bool way_out = false;
};

// Says what reaches each agent. Returns nothing if the topology has no labels.
std::vector<Exposure> Exposures(const Topology& topology);

}  // namespace bulkhead::topologies
