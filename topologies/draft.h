#pragma once

// What the read_*.cc files share. Each function reads one section or key of a topology file, and
// notes where it was written so that later checks can point there.

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "topologies/checks.h"
#include "topologies/model.h"
#include "topologies/problems.h"
#include "topologies/reader.h"
#include "topologies/values.h"

namespace bulkhead::topologies {

// A topology's `params`, and the text that refers to them as {param: NAME}.
class Params {
 public:
  // `budget` bounds the bytes that all uses together may expand to.
  Params(const Value& section, const std::map<std::string, std::string>& given, uint64_t budget);

  // Reads text that is written out, or given as {param: NAME} with an optional `prefix`.
  std::optional<std::string> Text(const Value& value, std::string_view expected = "text");

 private:
  void Declare(const Member& member, const std::map<std::string, std::string>& given);
  std::string Unknown(const std::string& name) const;

  // A param has no value if it has been reported as missing.
  std::map<std::string, std::optional<std::string>> values_;
  std::vector<std::string> names_;
  uint64_t budget_;
};

// A topology that has been read but not checked, and where each part of it was written.
struct Draft {
  const Source& source;
  Params& params;
  Topology topology;
  std::map<TopologyLocation, SourceLocation> positions;
  std::vector<std::vector<Value>> providers;  // Where each agent's providers were written.
};

inline constexpr uint64_t kMostAttempts = 1'000'000;

// Returns the keys of an agent, or of `defaults`.
Fields AgentFields(const Value& map);

// These functions append to the draft, and leave out what they have reported as wrong.
void ReadAgent(const Value& name, const Fields& own, const Fields& defaults, Draft& draft);
void ReadTemplate(const Member& member, Draft& draft);
void ReadService(const Member& member, Draft& draft);
void ReadLinks(const Value& list, Problems& problems, Draft& draft);

// The functions below read one key and return its value. A TopologyLocation argument is the
// location of the key's first item.

std::vector<File> ReadFiles(const Value& list, TopologyLocation from_place,
                            TopologyLocation to_place, Draft& draft);
std::vector<Mount> ReadMounts(const Value& list, size_t agent, Draft& draft);
std::optional<Workspace> ReadWorkspace(const Value& value, size_t agent, Draft& draft);
std::vector<std::string> ReadTools(const Value& list, size_t agent, Draft& draft);
// Reads an agent's `template`, or a template's `from`.
std::optional<Base> ReadBase(const Value& value, TopologyLocation place, Draft& draft);
// Merges maps of variables. A later map overrides an earlier one.
std::map<std::string, std::string> ReadEnv(std::initializer_list<Value> maps,
                                           TopologyLocation place, Draft& draft);
// Reads a string for `sh -c`, or a list of arguments. `advice` ends the error for an empty one.
std::vector<std::string> ReadCommand(const Value& value, std::string_view advice);
// Each entry that `own` lacks is taken from `defaults`.
Budget ReadBudget(const Value& own, const Value& defaults);
// Works out Topology::default_chain once the links are read. `budget` is the top-level key.
std::optional<uint64_t> DefaultChain(const Topology& topology, const Value& budget);
Labels ReadAgentLabels(const Value& list);
Labels ReadServiceLabels(const Value& list);

// Takes a base such as `Host` for `host`, unless a template has that name.
void ResolveHostBases(Topology& topology);

// Reads `sandbox` for the agent that is last in the draft, whose name is `name`.
void ReadSandbox(const Value& value, const Value& name, Draft& draft);

// Checks that each agent's providers accept their options, and can do what the agent asks.
std::vector<Flaw> CheckProviders(const Draft& draft, AbilitySource& catalog);

// Returns the absolute path on the host that `written` stands for.
Result<fs::path> ResolveHostPath(const std::string& written, const Source& source);

}  // namespace bulkhead::topologies
