#pragma once

#include <compare>
#include <cstddef>
#include <string>
#include <vector>

#include "base/limits.h"
#include "topologies/model.h"

namespace bulkhead::topologies {

// A spot in a Topology, for whoever declared it to turn into a spot in its source.
struct TopologyLocation {
  enum class Part {
    kName,
    kLead,
    kAgents,
    // These have the `index` of the agent, and the `item` of its list or map.
    kAgent,
    kReplicas,
    kRun,
    kEnv,
    kFileFrom,
    kFileTo,
    kMountFrom,
    kMountTo,
    kBase,
    kWorkspace,
    kTool,
    kSecret,
    kIdle,
    kUser,
    kLimit,
    // The same for a template.
    kTemplate,
    kTemplateBase,
    kTemplateEnv,
    kTemplateSetup,
    kTemplateFileFrom,
    kTemplateFileTo,
    kTemplateLink,
    // The same for a service.
    kService,
    kUrlEnv,
    kKeyEnv,
    kHeader,
    // These have the `index` in their own list.
    kQueue,
    kTopic,
    kBoard,
    kLinkFrom,
    kLinkTo,
  };

  Part part;
  size_t index = 0;
  size_t item = 0;

  TopologyLocation At(size_t other_item) const { return {part, index, other_item}; }

  auto operator<=>(const TopologyLocation&) const = default;
};

struct Flaw {
  TopologyLocation place;
  std::string message;
};

// The rules that hold however a topology was declared. It touches no file, and allows a link to
// be repeated with the same options.
std::vector<Flaw> Check(const Topology& topology, const Limits& limits);

// Whether this host has the files and folders that the topology names.
std::vector<Flaw> CheckHost(const Topology& topology);

// Whether Linux can start each command with its variables. The topology must have passed Check.
// This is no part of that, so that a stored topology still reads.
std::vector<Flaw> CheckLengths(const Topology& topology);

// What is allowed, but probably not meant.
std::vector<std::string> Warnings(const Topology& topology);

// Keeps the first of each arrow.
void RemoveRepeatedLinks(Topology& topology);

}  // namespace bulkhead::topologies
