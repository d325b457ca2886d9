#pragma once

// The graph on which the leak check runs: every way in which data can pass between the parts of a
// topology. The topology must have passed its other checks.

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "topologies/checks.h"

namespace bulkhead::topologies {

inline constexpr size_t kNoIndex = std::numeric_limits<size_t>::max();

// An agent, queue, topic, board, service or template.
struct DataHolder {
  std::string name;
  Labels labels;                          // A service that is not trusted is untrusted here.
  std::optional<TopologyLocation> place;  // Set only for what runs code: an agent or a template.
  std::vector<size_t> paths_out;          // Indexes into DataPaths::all.
  std::vector<size_t> exits;              // Its arrows to services that are not trusted.
  bool is_external = false;  // An external agent is untrusted, and is itself a way out.

  bool has_way_out() const { return is_external || !exits.empty(); }
};

// A link, or an entry in a template's `links`.
struct Arrow {
  std::string from;
  std::string to;
};

// The smallest change to an arrow that closes a data path.
enum class LinkFix { kApprove, kNoReplies, kRemove };

struct DataPath {
  enum class Kind { kMessage, kReply, kPort, kWrite, kRead, kAnswer, kBake };

  size_t from = 0;
  size_t to = 0;
  Kind kind = Kind::kMessage;
  size_t arrow = kNoIndex;  // kNoIndex for what a template bakes into a sandbox.
  LinkFix fix = LinkFix::kRemove;
};

// The operator is a person, and so has no data paths. Nor has a link with `accept_risk`.
struct DataPaths {
  std::vector<DataHolder> holders;  // The agents come first, in the topology's order.
  std::vector<Arrow> arrows;
  std::vector<DataPath> all;
};

DataPaths DataPathsOf(const Topology& topology);

}  // namespace bulkhead::topologies
