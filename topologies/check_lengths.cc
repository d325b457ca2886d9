#include "topologies/check_lengths.h"

#include <linux/limits.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "topologies/checks.h"
#include "topologies/relations.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;
using Environment = std::map<std::string, std::string>;

// The kernel's MAX_ARG_STRLEN with 4 KiB pages, less the final NUL.
constexpr size_t kLongestString = 128 * kKiB - 1;
// The kernel allows a quarter of the stack's limit, which is 8 MiB unless someone changed it. The
// rest is left for the variables that Bulkhead and an image add.
constexpr size_t kLongestTotal = 2 * kMiB - 64 * kKiB;
constexpr size_t kStringOverhead = 1 + sizeof(char*);  // Its NUL, and the pointer to it.

Result<void> CheckTotal(const std::string& owner, const std::vector<std::string>& argv,
                        const Environment& env) {
  size_t total = 0;
  for (const std::string& argument : argv) total += argument.size() + kStringOverhead;
  for (const auto& [name, value] : env) total += name.size() + 1 + value.size() + kStringOverhead;
  if (total <= kLongestTotal) return {};
  return Fail(Code::kInvalid,
              "the command and variables of {} take {} bytes, and Linux leaves room for {}; move "
              "the long ones into `files`",
              Excerpt(owner), total, kLongestTotal);
}

// Returns `own`, added over the variables of the templates that `base` is made of.
Environment WithTemplates(const Topology& topology, const Base& base, Environment own) {
  const std::vector<const Template*> lineage = Lineage(topology, base);
  for (auto next = lineage.rbegin(); next != lineage.rend(); ++next) {
    own.insert((*next)->env.begin(), (*next)->env.end());
  }
  return own;
}

void CheckArguments(const std::vector<std::string>& argv, std::string_view key,
                    TopologyLocation place, FlawList& flaws) {
  for (const std::string& argument : argv) {
    if (argument.size() <= kLongestString) continue;
    flaws.Report(place,
                 "{}: \"{}\" has {} bytes, and Linux takes {} in one argument; put it in a "
                 "file, and list that in `files`",
                 key, Excerpt(argument, 20), argument.size(), kLongestString);
  }
}

void CheckVariables(const Environment& env, TopologyLocation place, FlawList& flaws) {
  for (const auto& [name, value] : env) {
    if (const size_t size = name.size() + 1 + value.size(); size > kLongestString) {
      flaws.Report(place,
                   "env: {} has {} bytes with its name, and Linux takes {} in one variable; put "
                   "it in a file, and list that in `files`",
                   Excerpt(name), size, kLongestString);
    }
    ++place.item;
  }
}

// Checks the `to` of each entry of `files` or `mounts`.
template <class Entry>
void CheckDestinations(const std::vector<Entry>& entries, TopologyLocation place, FlawList& flaws) {
  for (const Entry& entry : entries) {
    const auto is_long = [](const auto& name) { return name.native().size() > NAME_MAX; };
    if (entry.to.native().size() >= PATH_MAX || std::ranges::any_of(entry.to, is_long)) {
      flaws.Report(place, "to: \"{}\" is too long; a name holds {} bytes, and a path {}",
                   Excerpt(entry.to.native(), 20), NAME_MAX, PATH_MAX - 1);
    }
    ++place.item;
  }
}

}  // namespace

Result<void> CheckTotalLength(const Topology& topology, const Agent& agent,
                              const Environment& secrets) {
  Environment env = agent.env;
  for (const auto& [variable, name] : agent.secrets) {
    const auto found = secrets.find(name);
    env[variable] = found != secrets.end() ? found->second : "";
  }
  for (const Base& base : agent.bases) {
    BH_TRY(CheckTotal(agent.name, agent.run, WithTemplates(topology, base, env)));
  }
  return {};
}

std::vector<Flaw> CheckLengths(const Topology& topology) {
  FlawList flaws;
  const auto report = [&](TopologyLocation place, const Result<void>& total) {
    if (!total) flaws.Report(place, "{}", total.error().message);
  };
  for (size_t i = 0; i < topology.agents.size() && !flaws.full(); ++i) {
    const Agent& agent = topology.agents[i];
    CheckArguments(agent.run, "run", {Part::kRun, i}, flaws);
    CheckVariables(agent.env, {Part::kEnv, i}, flaws);
    CheckDestinations(agent.files, {Part::kFileTo, i}, flaws);
    CheckDestinations(agent.mounts, {Part::kMountTo, i}, flaws);
    report({Part::kAgent, i}, CheckTotalLength(topology, agent, {}));
  }
  for (size_t i = 0; i < topology.templates.size() && !flaws.full(); ++i) {
    const Template& declared = topology.templates[i];
    CheckVariables(declared.env, {Part::kTemplateEnv, i}, flaws);
    CheckDestinations(declared.files, {Part::kTemplateFileTo, i}, flaws);
    const Environment env = WithTemplates(topology, declared.from, declared.env);
    for (size_t step = 0; step < declared.setup.size(); ++step) {
      const TopologyLocation place{Part::kTemplateSetup, i, step};
      CheckArguments(declared.setup[step], "setup", place, flaws);
      report(place, CheckTotal(declared.name, declared.setup[step], env));
    }
  }
  return std::move(flaws).Take();
}

}  // namespace bulkhead::topologies
