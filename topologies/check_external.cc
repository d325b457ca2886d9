// What cannot be given to an agent that someone else runs.

#include <algorithm>
#include <map>

#include "topologies/endpoints.h"
#include "topologies/findings.h"

namespace bulkhead::topologies {

void CheckExternalAgents(const Topology& topology, Findings& findings) {
  std::map<std::string_view, const Agent*> externals;
  std::map<std::string, std::string_view> listeners;
  for (size_t i = 0; i < topology.agents.size(); ++i) {
    const Agent& agent = topology.agents[i];
    if (!agent.external) continue;
    externals.emplace(agent.name, &agent);
    const TopologyLocation place{TopologyLocation::Part::kAgent, i};
    const auto refuse = [&](std::string_view key, bool is_given) {
      if (!is_given) return;
      findings.Report(place,
                      "{0}: {1} is external, so whoever runs it decides that; leave `{0}` out", key,
                      agent.name);
    };
    refuse("run", !agent.run.empty());
    refuse("files", !agent.files.empty());
    refuse("env", !agent.env.empty());
    refuse("secrets", !agent.secrets.empty());
    refuse("mounts", !agent.mounts.empty());
    refuse("template", agent.bases != Agent().bases);
    refuse("workspace", agent.workspace.has_value());
    refuse("tools", !agent.tools.empty());
    refuse("user", agent.root);
    refuse("limits", agent.limits != Resources());
    refuse("idle", agent.idle.has_value());
    refuse("replicas", agent.replicas.has_value());
    refuse("fresh", agent.fresh);
    refuse("cpu", agent.budget.cpu.has_value());
    const auto [first, is_new] = listeners.emplace(ToString(agent.external->listen), agent.name);
    if (!is_new) {
      findings.Report(place, "{} listens on {} already; give {} another port", first->second,
                      first->first, agent.name);
    }
  }
  for (size_t i = 0; i < topology.links.size() && !externals.empty(); ++i) {
    const Link& link = topology.links[i];
    const bool is_from = externals.contains(link.from);
    const bool is_to_service =
        std::ranges::find(topology.services, link.to, &Service::name) != topology.services.end();
    if ((is_from && is_to_service) ||
        (!link.ports.empty() && (is_from || externals.contains(link.to)))) {
      findings.Report({TopologyLocation::Part::kLinkTo, i},
                      "{} is external, so it has its own network, and no services or ports",
                      is_from ? link.from : link.to);
    }
  }
}

}  // namespace bulkhead::topologies
