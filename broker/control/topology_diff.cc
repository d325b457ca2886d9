#include "broker/control/topology_diff.h"

#include <tuple>

#include "base/format.h"
#include "broker/egress/plan.h"

namespace bulkhead::control {
namespace {

using topologies::Agent;

std::string NameOf(const std::string& name) { return name; }
std::string NameOf(const auto& named) { return named.name; }
std::string NameOf(const topologies::Link& link) { return link.from + " -> " + link.to; }

// Notes what was added and removed, and gives `both` what is in each list.
template <class T, class Both>
void CompareLists(std::string_view kind, const std::vector<T>& before, const std::vector<T>& after,
                  TopologyDiff& difference, const Both& both) {
  std::map<std::string, const T*> left;
  for (const T& item : before) left[NameOf(item)] = &item;
  for (const T& item : after) {
    const auto old = left.extract(NameOf(item));
    const std::string_view verb = old.empty() ? "added" : both(*old.mapped(), item);
    if (!verb.empty()) difference.changes.push_back(Format("{} {} {}", verb, kind, NameOf(item)));
  }
  for (const auto& [name, item] : left)
    difference.changes.push_back(Format("removed {} {}", kind, name));
}

template <class T>
T EntryOf(const std::map<std::string, T>& entries, const std::string& name) {
  const auto found = entries.find(name);
  return found == entries.end() ? T{} : found->second;
}

// All that a life takes with it when it starts.
auto WhatRuns(const SessionDefinition& declared, const Agent& agent) {
  const templates::Prepared prepared = EntryOf(declared.record.prepared, agent.name);
  const Result<egress::NetworkPlan> planned = egress::PlanFor(declared.topology, agent, agent.name);
  const egress::NetworkPlan network = planned ? *planned : egress::NetworkPlan();
  std::map<std::string, std::string> secrets = agent.secrets;
  for (auto& [variable, secret] : secrets) secret = EntryOf(declared.secrets, secret);
  std::vector<providers::Provider> providers;
  for (const topologies::ProviderChoice& choice : agent.providers) {
    if (const auto* found = sessions::ProviderOf(declared.record.source, choice)) {
      providers.push_back(*found);
    }
  }
  return std::tuple(agent.run, agent.env, agent.mounts, agent.sandbox, agent.external, providers,
                    agent.fresh, agent.root, agent.workspace, agent.limits, agent.idle, secrets,
                    prepared.roots, prepared.tools, EntryOf(declared.record.seeds, agent.name),
                    network.ports(), network.env,
                    providers.empty() ? std::vector<topologies::Base>() : agent.bases);
}

}  // namespace

TopologyDiff CompareDefinitions(const SessionDefinition& old, const SessionDefinition& now) {
  const topologies::Topology& before = old.topology;
  const topologies::Topology& after = now.topology;
  TopologyDiff difference;
  const auto changed = [](const auto& a, const auto& b) -> std::string_view {
    return a == b ? "" : "changed";
  };
  CompareLists(
      "agent", before.agents, after.agents, difference,
      [&](const Agent& a, const Agent& b) -> std::string_view {
        if (a.workspace && !b.fresh &&
            EntryOf(old.record.prepared, a.name).snapshot !=
                EntryOf(now.record.prepared, b.name).snapshot) {
          difference.warnings.push_back(Format(
              "{} keeps the copy of its workspace that it has worked in; only a new volume {}",
              b.name, b.workspace ? "gets the folder as it is now" : "is without it"));
        }
        if (WhatRuns(old, a) == WhatRuns(now, b)) return changed(a, b);
        difference.restarted.insert(b.name);
        return "changed and restarted";
      });
  CompareLists("queue", before.queues, after.queues, difference, changed);
  CompareLists("topic", before.topics, after.topics, difference, changed);
  CompareLists("board", before.boards, after.boards, difference, changed);
  CompareLists("service", before.services, after.services, difference, changed);
  CompareLists("template", before.templates, after.templates, difference, changed);
  CompareLists("link", before.links, after.links, difference, changed);
  for (const auto& [name, value] : now.secrets) {
    if (old.secrets.contains(name) && old.secrets.at(name) != value) {
      difference.changes.push_back("changed secret " + name);
    }
  }
  if (before.lead != after.lead) difference.changes.emplace_back("changed lead");
  if (before.durability != after.durability) difference.changes.emplace_back("changed durability");
  if (before.timeout != after.timeout) difference.changes.emplace_back("changed timeout");
  if (before.budget != after.budget || before.default_chain != after.default_chain) {
    difference.changes.emplace_back("changed budget");
  }
  return difference;
}

}  // namespace bulkhead::control
