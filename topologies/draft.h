#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topologies/checks.h"
#include "topologies/model.h"
#include "topologies/params.h"
#include "topologies/problems.h"
#include "topologies/reader.h"
#include "topologies/values.h"

namespace bulkhead::topologies {

// A topology that has been read but not checked, and where each part of it was written.
struct Draft {
  const Source& source;
  Params& params;
  Topology topology;
  std::map<TopologyLocation, SourceLocation> positions;
  std::vector<std::vector<Value>> providers;  // Where each agent's were written.
};

inline constexpr uint64_t kMostAttempts = 1'000'000;

// The keys of an agent, or of `defaults`.
Fields AgentFields(const Value& map);

// Each of these appends to the draft, and leaves out what it has reported as wrong.
void ReadAgent(const Value& name, const Fields& own, const Fields& defaults, Draft& draft);
void ReadTemplate(const Member& member, Draft& draft);
void ReadService(const Member& member, Draft& draft);
void ReadLinks(const Value& list, Problems& problems, Draft& draft);

// The rest read one key, and note where they found it. A TopologyLocation is that of its first
// item.

std::vector<File> ReadFiles(const Value& list, TopologyLocation from_place,
                            TopologyLocation to_place, Draft& draft);
std::vector<Mount> ReadMounts(const Value& list, size_t agent, Draft& draft);
std::optional<Workspace> ReadWorkspace(const Value& value, size_t agent, Draft& draft);
std::vector<std::string> ReadTools(const Value& list, size_t agent, Draft& draft);
// An agent's `template`, or a template's `from`.
std::optional<Base> ReadBase(const Value& value, TopologyLocation place, Draft& draft);
// A later map wins.
std::map<std::string, std::string> ReadEnv(std::initializer_list<Value> maps,
                                           TopologyLocation place, Draft& draft);
// A string for `sh -c`, or a list of arguments. `advice` follows the report of an empty one.
std::vector<std::string> ReadCommand(const Value& value, std::string_view advice);
// Each entry that `own` lacks is taken from `defaults`.
Budget ReadBudget(const Value& own, const Value& defaults);
// Topology::default_chain, once the links are read. `budget` is the top-level key.
std::optional<uint64_t> DefaultChain(const Topology& topology, const Value& budget);
Labels ReadAgentLabels(const Value& list);
Labels ReadServiceLabels(const Value& list);

// Takes a base such as `Host` for `host`, unless a template has that name.
void ResolveHostBases(Topology& topology);

// For the agent that is last in the draft, whose name is `name`.
void ReadSandbox(const Value& value, const Value& name, Draft& draft);

// Whether each agent's providers take their options, and can do what it asks.
std::vector<Flaw> CheckProviders(const Draft& draft, AbilitySource& catalog);

// The absolute path that `written` stands for.
Result<std::filesystem::path> OnHost(const std::string& written, const Source& source);

}  // namespace bulkhead::topologies
