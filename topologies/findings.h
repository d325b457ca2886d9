#pragma once

// What the files that make up Check share.

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/format.h"
#include "topologies/checks.h"

namespace bulkhead::topologies {

class Findings {
 public:
  template <class... Args>
  void Report(TopologyLocation place, fmt::format_string<const Args&...> format,
              const Args&... arguments) {
    Add(place, Format(format, arguments...));
  }

  // A `noun` always comes with the same `choices`. `others` follows the list of them.
  void ReportUnknown(TopologyLocation place, std::string_view noun, const std::string& name,
                     const std::vector<std::string>& choices, std::string_view others = "");

  // Reports a variable that `key` may not set.
  void CheckVariable(TopologyLocation place, std::string_view key, const std::string& name);
  // Reports what cannot name a secret, without repeating it, and then returns false.
  bool CheckSecret(TopologyLocation place, std::string_view key, const std::string& name);

  // Whether it is time to stop looking.
  bool full() const;

  std::vector<Flaw> Take() && { return std::move(flaws_); }

 private:
  void Add(TopologyLocation place, std::string message);

  std::vector<Flaw> flaws_;
  std::set<std::string> messages_;
  // The search for a spelling is slow, so each is kept.
  std::map<std::pair<std::string, std::string>, std::string> unknown_;
};

void CheckExternalAgents(const Topology& topology, Findings& findings);
void CheckSandboxes(const Topology& topology, Findings& findings);
void CheckServices(const Topology& topology, Findings& findings);

}  // namespace bulkhead::topologies
