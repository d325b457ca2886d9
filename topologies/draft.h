#pragma once

#include <map>

#include "topologies/checks.h"
#include "topologies/model.h"
#include "topologies/problems.h"
#include "topologies/reader.h"
#include "topologies/values.h"

namespace bulkhead::topologies {

// A topology that has been read but not checked, and where each part of it was written.
struct Draft {
  Topology topology;
  std::map<Place, Position> positions;
};

inline constexpr uint64_t kMostAttempts = 1'000'000;

// The keys of an agent, or of `defaults`.
Fields AgentFields(const Value& map);

// Each of these appends to the draft, and leaves out what it has reported as wrong.
void ReadAgent(const Value& name, const Fields& own, const Fields& defaults, const Source& source,
               Draft& draft);
void ReadLinks(const Value& list, Problems& problems, Draft& draft);

}  // namespace bulkhead::topologies
