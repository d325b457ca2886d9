#pragma once

// The rules that a topology must obey, however it was declared. The check_*.cc files implement them
// by subject.

#include <compare>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/format.h"
#include "base/limits.h"
#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::topologies {

// Identifies a part of a Topology. The reader maps it to a line and column for an error.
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
    // These have the `index` of the template, and the `item` of its list or map.
    kTemplate,
    kTemplateBase,
    kTemplateEnv,
    kTemplateSetup,
    kTemplateFileFrom,
    kTemplateFileTo,
    kTemplateLink,
    // These have the `index` of the service, and the `item` of its headers.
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

// Checks the rules that do not depend on the host, so it touches no file. A link may be repeated
// with the same options.
std::vector<Flaw> Check(const Topology& topology, const Limits& limits);

// Checks that this host has the files and folders that the topology names.
std::vector<Flaw> CheckHost(const Topology& topology);

// Checks that Linux can start each command with its variables. The topology must have passed Check.
// This is kept out of Check so that a stored topology can still be read.
std::vector<Flaw> CheckLengths(const Topology& topology);

// Fails if the agent's `run` and variables are too long together. `secrets` has values by name, and
// a secret that is missing from it counts as empty.
Result<void> CheckTotalLength(const Topology& topology, const Agent& agent,
                              const std::map<std::string, std::string>& secrets);

// Describes what is allowed but probably not meant.
std::vector<std::string> Warnings(const Topology& topology);

// Keeps only the first link from each name to each other name.
void RemoveRepeatedLinks(Topology& topology);

// Collects the flaws that the checks find, up to a bound.
class FlawList {
 public:
  template <class... Args>
  void Report(TopologyLocation place, fmt::format_string<const Args&...> format,
              const Args&... arguments) {
    Add(place, Format(format, arguments...));
  }

  // Reports an unknown name and lists the `choices`, followed by `others`. The message is cached by
  // `noun` and `name`, so a noun must always come with the same choices.
  void ReportUnknown(TopologyLocation place, std::string_view noun, const std::string& name,
                     const std::vector<std::string>& choices, std::string_view others = "");

  // Reports a variable that `key` may not set.
  void CheckVariable(TopologyLocation place, std::string_view key, const std::string& name);
  // Returns whether `name` can name a secret. If not, reports that without quoting the name.
  bool CheckSecret(TopologyLocation place, std::string_view key, const std::string& name);

  // Whether so many flaws have been found that the checks should stop.
  bool full() const;

  std::vector<Flaw> Take() && { return std::move(flaws_); }

 private:
  void Add(TopologyLocation place, std::string message);

  std::vector<Flaw> flaws_;
  std::set<std::string> messages_;
  // The messages of ReportUnknown, cached because the search for a near spelling is slow.
  std::map<std::pair<std::string, std::string>, std::string> unknown_;
};

// The parts of Check that are in files of their own.
void CheckSandboxes(const Topology& topology, FlawList& flaws);
void CheckServices(const Topology& topology, FlawList& flaws);

}  // namespace bulkhead::topologies
