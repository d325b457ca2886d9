#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "broker/host/record.h"
#include "broker/secrets/secrets.h"

namespace bulkhead::control {

struct Difference {
  std::vector<std::string> changes;  // In words.
  std::vector<std::string> warnings;
  std::set<std::string> restarted;  // The agents that would run differently.
};

struct Declared {
  const topologies::Topology& topology;
  const host::SessionRecord& record;
  const secrets::Secrets& secrets;
};

Difference Compare(const Declared& before, const Declared& after);

}  // namespace bulkhead::control
