#include "topologies/cycles.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::topologies {
namespace {

constexpr size_t kMostCycleWarnings = 10;
constexpr size_t kLongestCycleShown = 12;
constexpr size_t kNoComponent = SIZE_MAX;

using Successors = std::vector<std::vector<size_t>>;

bool Bounds(const Budget& budget, bool metered) {
  return budget.messages || budget.chain || budget.cpu || (budget.tokens && metered);
}

// The agents that no budget halts, and then the queues and topics.
std::vector<std::string_view> UnboundedNames(const Topology& topology) {
  std::set<std::string_view> meters;
  for (const Service& service : topology.services) {
    if (service.meter) meters.insert(service.name);
  }
  std::set<std::string_view> metered;
  for (const Link& link : topology.links) {
    if (meters.contains(link.to)) metered.insert(link.from);
  }
  std::vector<std::string_view> names;
  for (const Agent& agent : topology.agents) {
    const bool counts = metered.contains(agent.name);
    if (!Bounds(agent.budget, counts) && !Bounds(topology.budget, counts) &&
        !topology.default_chain) {
      names.emplace_back(agent.name);
    }
  }
  for (const Queue& queue : topology.queues) names.emplace_back(queue.name);
  names.insert(names.end(), topology.topics.begin(), topology.topics.end());
  return names;
}

// The order in which a depth-first search leaves the nodes. A chain may be too long to recurse on.
std::vector<size_t> FinishingOrder(const Successors& next) {
  std::vector<size_t> order;
  std::vector<bool> seen(next.size());
  std::vector<std::pair<size_t, size_t>> stack;  // A node, and how many successors it has tried.
  const auto visit = [&](size_t node) {
    if (!seen[node]) stack.emplace_back(node, 0);
    seen[node] = true;
  };
  for (size_t root = 0; root < next.size(); ++root) {
    for (visit(root); !stack.empty();) {
      auto& [node, tried] = stack.back();
      if (tried < next[node].size()) {
        visit(next[node][tried++]);
      } else {
        order.push_back(node);
        stack.pop_back();
      }
    }
  }
  return order;
}

// Kosaraju's algorithm: nodes that can reach each other get the same number.
std::vector<size_t> Components(const Successors& next, const Successors& previous) {
  std::vector<size_t> component(next.size(), kNoComponent);
  std::vector<size_t> order = FinishingOrder(next);
  std::ranges::reverse(order);
  for (const size_t root : order) {
    for (std::vector<size_t> stack = {root}; !stack.empty();) {
      const size_t node = stack.back();
      stack.pop_back();
      if (component[node] != kNoComponent) continue;
      component[node] = root;
      stack.insert(stack.end(), previous[node].begin(), previous[node].end());
    }
  }
  return component;
}

// Returns the shortest path from `start` back to `start`, or nothing if there is none.
std::vector<size_t> ShortestCycle(const Successors& next, const std::vector<size_t>& component,
                                  size_t start) {
  std::map<size_t, size_t> before;
  std::vector<size_t> queue = {start};
  for (size_t i = 0; i < queue.size() && !before.contains(start); ++i) {
    for (const size_t to : next[queue[i]]) {
      if (component[to] == component[start] && before.emplace(to, queue[i]).second) {
        queue.push_back(to);
      }
    }
  }
  if (!before.contains(start)) return {};
  std::vector<size_t> cycle = {start, before[start]};
  while (cycle.back() != start) cycle.push_back(before[cycle.back()]);
  std::ranges::reverse(cycle);
  return cycle;
}

}  // namespace

std::vector<std::vector<std::string>> UnboundedCycles(const Topology& topology) {
  const std::vector<std::string_view> names = UnboundedNames(topology);
  std::map<std::string_view, size_t> nodes;
  for (const std::string_view name : names) nodes.emplace(name, nodes.size());
  Successors next(names.size());
  Successors previous(names.size());
  for (const Link& link : topology.links) {
    if (link.approve || !nodes.contains(link.from) || !nodes.contains(link.to)) continue;
    next[nodes[link.from]].push_back(nodes[link.to]);
    previous[nodes[link.to]].push_back(nodes[link.from]);
  }
  const std::vector<size_t> component = Components(next, previous);
  std::vector<std::vector<std::string>> cycles;
  std::set<size_t> searched;
  for (size_t start = 0; start < names.size(); ++start) {
    if (!searched.insert(component[start]).second) continue;
    std::vector<std::string> cycle;
    for (const size_t node : ShortestCycle(next, component, start)) cycle.emplace_back(names[node]);
    if (!cycle.empty()) cycles.push_back(std::move(cycle));
  }
  return cycles;
}

std::vector<std::string> CycleWarnings(const Topology& topology) {
  std::vector<std::vector<std::string>> cycles = UnboundedCycles(topology);
  std::vector<std::string> warnings;
  for (std::vector<std::string>& cycle : cycles) {
    if (warnings.size() == kMostCycleWarnings) {
      warnings.push_back(Format("{} cycles in all have no budget", cycles.size()));
      break;
    }
    if (cycle.size() > kLongestCycleShown + 2) {
      cycle[kLongestCycleShown] = Format("({} more)", cycle.size() - kLongestCycleShown - 1);
      cycle.erase(cycle.begin() + kLongestCycleShown + 1, cycle.end() - 1);
    }
    warnings.push_back(
        Format("the cycle {} has no budget, so it may run for ever; give the session or one of its "
               "agents one, such as budget: {{chain: 100}}",
               Join(cycle, " -> ")));
  }
  return warnings;
}

}  // namespace bulkhead::topologies
