#pragma once

// What changes when `up` gives a session another topology or other secrets.

#include <set>
#include <string>
#include <vector>

#include "broker/secrets/secrets.h"
#include "broker/sessions/record.h"

namespace bulkhead::control {

struct TopologyDiff {
  std::vector<std::string> changes;  // In words.
  std::vector<std::string> warnings;
  std::set<std::string> restarted;  // The agents that would run differently.
};

struct SessionDefinition {
  const topologies::Topology& topology;
  const sessions::SessionRecord& record;
  const secrets::Secrets& secrets;
};

TopologyDiff CompareDefinitions(const SessionDefinition& before, const SessionDefinition& after);

}  // namespace bulkhead::control
