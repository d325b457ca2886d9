// Checks that each agent's sandbox providers can do what the agent asks of them.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "topologies/checks.h"
#include "topologies/draft.h"
#include "topologies/providers.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

// Follows `base` through any templates to where they start. Returns null if a template is unknown
// or the templates form a cycle, both of which Check reports.
const Base* BottomOf(const Base& base, const Topology& topology) {
  const Base* bottom = &base;
  for (size_t steps = 0; bottom->kind == Base::Kind::kTemplate; ++steps) {
    const auto found = std::ranges::find(topology.templates, bottom->where, &Template::name);
    if (found == topology.templates.end() || steps > topology.templates.size()) return nullptr;
    bottom = &found->from;
  }
  return bottom;
}

// Returns why the provider cannot start from `base`, or an empty string if it can.
std::string UnfitBase(const Base& base, const Abilities& can, const Topology& topology) {
  const Base* bottom = BottomOf(base, topology);
  if (bottom == nullptr) return "";
  const char* instead = can.images   ? "name an image, as in `template: docker://debian:12`"
                        : can.layers ? "name an image or a root, as in `template: ./root.tar`"
                                     : "leave `template` out, and see that kind's own options";
  if (base.kind == Base::Kind::kHost) {
    return can.host ? "" : Format("has no use for the template `host`; {}", instead);
  }
  if (base.kind == Base::Kind::kRegistry && can.images) return "";
  if (!can.layers) return Format("cannot start from {}; {}", Excerpt(base.written), instead);
  if (bottom->kind != Base::Kind::kHost) return "";
  return Format("cannot start from {}, which builds on this host's /usr; build it `from` an image",
                Excerpt(base.written));
}

// Returns why the provider cannot enforce each limit, in the order of kResourceNames. The string is
// empty for a value that it can enforce.
std::array<std::string, 4> UnfitLimits(const Resources& limits, const Abilities& can) {
  const auto too_small = [](std::optional<uint64_t> size, uint64_t least, const char* name) {
    return size && *size < least ? Format("needs at least {} of {}", FormatSize(least), name) : "";
  };
  const bool has_fraction = limits.cpus && *limits.cpus != std::floor(*limits.cpus);
  return {too_small(limits.memory, can.least_memory, "memory"),
          can.whole_cpus && has_fraction ? "takes only whole CPUs" : "", "",
          too_small(limits.disk, can.least_disk, "disk")};
}

void CheckAbilities(const Topology& topology, size_t index, const std::string& kind,
                    const Abilities& can, FlawList& flaws) {
  const Agent& agent = topology.agents[index];
  const auto refuse = [&](Part part, size_t item, std::string_view key, const std::string& why) {
    flaws.Report({part, index, item}, "{}: the sandbox {} of {} {}", key, kind, agent.name, why);
  };
  if (agent.idle && !can.pause) refuse(Part::kIdle, 0, "idle", "cannot pause; leave `idle` out");
  if (agent.root && !can.root) refuse(Part::kUser, 0, "user", "cannot run it as root");
  if (!agent.mounts.empty() && !can.mounts) {
    refuse(Part::kMountFrom, 0, "mounts", "cannot see this host's files; copy them with `files`");
  }
  if (!agent.tools.empty()) {
    refuse(Part::kTool, 0, "tools", "cannot use this host's installs; put them in its `template`");
  }
  if (agent.budget.cpu || topology.budget.cpu) {
    refuse(Part::kAgent, 0, "budget", "has no meter of CPU time; give `cpu` to other agents only");
  }
  const Resources& limits = agent.limits;
  const std::array asked = {limits.memory.has_value(), limits.cpus.has_value(),
                            limits.processes.has_value(), limits.disk.has_value()};
  const std::array<std::string, 4> unfit = UnfitLimits(limits, can);
  for (size_t i = 0; i < asked.size(); ++i) {
    if (!unfit.at(i).empty()) refuse(Part::kLimit, i, "limits", unfit.at(i));
    if (!asked.at(i) || std::ranges::count(can.limits, kResourceNames.at(i)) > 0) continue;
    refuse(Part::kLimit, i, "limits",
           Format("cannot limit {}; it can limit {}", kResourceNames.at(i),
                  can.limits.empty() ? "nothing" : Excerpt(Join(can.limits))));
  }
  for (size_t i = 0; i < agent.bases.size(); ++i) {
    const std::string why = UnfitBase(agent.bases[i], can, topology);
    if (!why.empty()) refuse(Part::kBase, i, "template", why);
  }
}

}  // namespace

std::vector<Flaw> CheckProviders(const Draft& draft, AbilitySource& catalog) {
  FlawList flaws;
  for (size_t i = 0; i < draft.topology.agents.size() && !flaws.full(); ++i) {
    const std::vector<ProviderChoice>& choices = draft.topology.agents[i].providers;
    for (size_t item = 0; item < choices.size(); ++item) {
      const auto can = catalog.Consult(choices[item], draft.providers[i][item], draft.source);
      if (can) CheckAbilities(draft.topology, i, choices[item].kind, *can, flaws);
    }
  }
  return std::move(flaws).Take();
}

}  // namespace bulkhead::topologies
