#pragma once

// What changes when `up` gives a session another topology or other secrets.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "broker/secrets/secrets.h"
#include "broker/sessions/record.h"

namespace bulkhead::control {

struct Difference {
  std::vector<std::string> changes;  // In words.
  std::vector<std::string> warnings;
  std::set<std::string> restarted;  // The agents that would run differently.
};

struct Declared {
  const topologies::Topology& topology;
  const sessions::SessionRecord& record;
  const secrets::Secrets& secrets;
};

Difference Compare(const Declared& before, const Declared& after);

}  // namespace bulkhead::control
