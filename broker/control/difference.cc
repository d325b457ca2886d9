#include "broker/control/difference.h"

#include <tuple>

#include "base/format.h"

namespace bulkhead::control {
namespace {

using topologies::Agent;

std::string NameOf(const std::string& name) { return name; }
std::string NameOf(const Agent& agent) { return agent.name; }
std::string NameOf(const topologies::Queue& queue) { return queue.name; }
std::string NameOf(const topologies::Link& link) { return link.from + " -> " + link.to; }

// Notes what was added and removed, and gives `both` what is in each list.
template <class T, class Both>
void CompareLists(std::string_view kind, const std::vector<T>& before, const std::vector<T>& after,
                  Difference& difference, const Both& both) {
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

std::string SeedOf(const Seeds& seeds, const std::string& agent) {
  const auto found = seeds.find(agent);
  return found == seeds.end() ? "" : found->second;
}

auto WhatRuns(const Agent& agent) {
  return std::tie(agent.run, agent.env, agent.mounts, agent.sandbox, agent.fresh);
}

}  // namespace

Difference Compare(const topologies::Topology& before, const Seeds& seeds_before,
                   const topologies::Topology& after, const Seeds& seeds_after) {
  Difference difference;
  const auto changed = [](const auto& a, const auto& b) -> std::string_view {
    return a == b ? "" : "changed";
  };
  CompareLists("agent", before.agents, after.agents, difference,
               [&](const Agent& a, const Agent& b) -> std::string_view {
                 if (WhatRuns(a) == WhatRuns(b) &&
                     SeedOf(seeds_before, a.name) == SeedOf(seeds_after, b.name)) {
                   return changed(a, b);
                 }
                 difference.restarted.insert(b.name);
                 return "changed and restarted";
               });
  CompareLists("queue", before.queues, after.queues, difference, changed);
  CompareLists("topic", before.topics, after.topics, difference, changed);
  CompareLists("board", before.boards, after.boards, difference, changed);
  CompareLists("link", before.links, after.links, difference, changed);
  if (before.lead != after.lead) difference.changes.emplace_back("changed lead");
  if (before.durability != after.durability) difference.changes.emplace_back("changed durability");
  if (before.timeout != after.timeout) difference.changes.emplace_back("changed timeout");
  return difference;
}

}  // namespace bulkhead::control
