#pragma once

// Every way in which data can pass between the parts of a topology that has passed its checks.

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "topologies/checks.h"

namespace bulkhead::topologies {

inline constexpr size_t kNoIndex = std::numeric_limits<size_t>::max();

// Something that holds data.
struct Holder {
  std::string name;
  Labels labels;                          // A service that is not trusted is untrusted here.
  std::optional<TopologyLocation> place;  // Of an agent or a template, which are what runs.
  std::vector<size_t> channels;           // Those that lead out of it.
  std::vector<size_t> exits;              // Its arrows to services that are not trusted.
  bool is_external = false;               // It is a way out by itself, and untrusted.

  bool has_way_out() const { return is_external || !exits.empty(); }
};

// A link, or an entry in a template's `links`.
struct Arrow {
  std::string from;
  std::string to;
};

// The least change to an arrow that closes a channel.
enum class Closure { kApprove, kNoReplies, kRemove };

struct DataPath {
  enum class Kind { kMessage, kReply, kPort, kWrite, kRead, kAnswer, kBake };

  size_t from = 0;
  size_t to = 0;
  Kind kind = Kind::kMessage;
  size_t arrow = kNoIndex;  // None for what is baked into a sandbox.
  Closure closure = Closure::kRemove;
};

// The operator is a person, and has no channels. Nor has a link with `accept_risk`.
struct DataPaths {
  std::vector<Holder> holders;  // The agents come first, in the topology's order.
  std::vector<Arrow> arrows;
  std::vector<DataPath> all;
};

DataPaths DataPathsOf(const Topology& topology);

}  // namespace bulkhead::topologies
