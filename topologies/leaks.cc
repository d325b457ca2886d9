#include "topologies/leaks.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/format.h"
#include "base/text.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

// How many steps at each end of a long path are shown and tried as cuts.
constexpr size_t kPathEnd = 6;
constexpr size_t kMostCuts = 8;  // The most changes to links in one remedy.

bool HasLabels(const Topology& topology) {
  const auto labelled = [](const auto& part) { return part.labels != Labels(); };
  return std::ranges::any_of(topology.agents, labelled) ||
         std::ranges::any_of(topology.services, labelled);
}

// Finds where data can get to, by the shortest routes, from the holders that `is_source` picks. The
// data paths in `closed` are left out.
class Reachability {
 public:
  Reachability(const DataPaths& graph, bool (*is_source)(const DataHolder&),
               const std::vector<size_t>& closed = {})
      : graph_(graph), reached_(graph.holders.size()), reached_by_(graph.holders.size(), kNoIndex) {
    std::vector<size_t> queue;
    for (size_t i = 0; i < reached_.size(); ++i) {
      reached_[i] = is_source(graph.holders[i]);
      if (reached_[i]) queue.push_back(i);
    }
    for (size_t next = 0; next < queue.size(); ++next) {
      for (const size_t index : graph.holders[queue[next]].paths_out) {
        const size_t to = graph.all[index].to;
        if (reached_[to] || std::ranges::find(closed, index) != closed.end()) continue;
        reached_[to] = true;
        reached_by_[to] = index;
        queue.push_back(to);
      }
    }
  }

  bool Reaches(size_t holder) const { return reached_[holder]; }

  // Returns the indexes of the data paths that lead to `holder`. A source has none.
  std::vector<size_t> PathTo(size_t holder) const {
    std::vector<size_t> path;
    for (; reached_by_[holder] != kNoIndex; holder = graph_.all[reached_by_[holder]].from) {
      path.push_back(reached_by_[holder]);
    }
    std::ranges::reverse(path);
    return path;
  }

 private:
  const DataPaths& graph_;
  std::vector<bool> reached_;
  std::vector<size_t> reached_by_;
};

bool IsPrivate(const DataHolder& holder) { return holder.labels.is_private; }
bool IsUntrusted(const DataHolder& holder) { return holder.labels.untrusted; }
bool IsUntrustedAgent(const DataHolder& holder) { return holder.labels.untrusted && holder.place; }

bool IsNearAnEnd(size_t step, size_t steps) { return step < kPathEnd || steps - step <= kPathEnd; }

std::string DescribePath(const DataPaths& graph, const Reachability& reach, size_t holder) {
  constexpr std::array<std::string_view, 7> kArrows = {
      "->", "-reply->", "-port->", "-write->", "-read->", "-answer->", "-bake->"};
  const std::vector<size_t> path = reach.PathTo(holder);
  if (path.empty()) return graph.holders[holder].name + " itself";
  std::string text = graph.holders[graph.all[path[0]].from].name;
  for (size_t i = 0; i < path.size(); ++i) {
    const DataPath& hop = graph.all[path[i]];
    if (IsNearAnEnd(i, path.size())) {
      text +=
          Format(" {} {}", kArrows.at(static_cast<size_t>(hop.kind)), graph.holders[hop.to].name);
    } else if (i == kPathEnd) {
      text += Format(" ({} more)", path.size() - 2 * kPathEnd);
    }
  }
  return text;
}

std::vector<LinkChange> CutsOf(const DataPaths& graph, const std::vector<size_t>& closed) {
  std::vector<LinkChange> cuts;
  cuts.reserve(closed.size());
  for (const size_t index : closed) {
    const DataPath& hop = graph.all[index];
    cuts.push_back({graph.arrows[hop.arrow], hop.fix});
  }
  return cuts;
}

// Used when no single cut is enough. Cuts one route after another, each as near to `holder` as
// possible.
std::vector<size_t> CloseEveryPath(const DataPaths& graph, size_t holder) {
  for (std::vector<size_t> closed; closed.size() <= kMostCuts;) {
    const Reachability reach(graph, IsPrivate, closed);
    if (!reach.Reaches(holder)) return closed;
    const std::vector<size_t> path = reach.PathTo(holder);
    const auto last = std::find_if(path.rbegin(), path.rend(), [&](size_t index) {
      return graph.all[index].arrow != kNoIndex;
    });
    if (last == path.rend()) break;
    closed.push_back(*last);
  }
  return {};
}

// A way out brings in untrusted text too, so no cut of an untrusted path is ever enough.
std::vector<std::vector<LinkChange>> KeepPrivateDataFrom(const DataPaths& graph,
                                                         const Reachability& reach, size_t holder) {
  std::vector<std::vector<LinkChange>> remedies;
  const std::vector<size_t> path = reach.PathTo(holder);
  for (size_t i = 0; i < path.size(); ++i) {
    if (!IsNearAnEnd(i, path.size()) || graph.all[path[i]].arrow == kNoIndex) continue;
    if (Reachability(graph, IsPrivate, {path[i]}).Reaches(holder)) continue;
    remedies.push_back(CutsOf(graph, {path[i]}));
  }
  if (!remedies.empty()) return remedies;
  const std::vector<size_t> closed = CloseEveryPath(graph, holder);
  if (!closed.empty()) remedies.push_back(CutsOf(graph, closed));
  return remedies;
}

std::string DescribeRemedy(const std::vector<LinkChange>& cuts) {
  constexpr std::array<std::string_view, 3> kVerbs = {"put `approve: true` on",
                                                      "put `replies: false` on", "remove"};
  std::vector<std::string> steps;
  for (const auto& [arrow, fix] : std::span(cuts).first(std::min(cuts.size(), kMostCuts))) {
    steps.push_back(
        Format("{} {} -> {}", kVerbs.at(static_cast<size_t>(fix)), arrow.from, arrow.to));
  }
  if (cuts.size() > kMostCuts) steps.push_back(Format("{} more", cuts.size() - kMostCuts));
  return Join(steps, ", and ");
}

}  // namespace

std::vector<Leak> FindLeaks(const Topology& topology) {
  if (!HasLabels(topology)) return {};
  const DataPaths graph = DataPathsOf(topology);
  const Reachability secrets(graph, IsPrivate);
  const Reachability untrusted(graph, IsUntrusted);
  const Reachability labelled(graph, IsUntrustedAgent);
  std::vector<Leak> leaks;
  for (size_t i = 0; i < graph.holders.size(); ++i) {
    const DataHolder& holder = graph.holders[i];
    if (!holder.place || !holder.has_way_out() || !secrets.Reaches(i) || !untrusted.Reaches(i)) {
      continue;
    }
    Leak& leak = leaks.emplace_back(Leak{holder.name, *holder.place});
    if (leaks.size() > kMostExplained) continue;
    leak.private_path = DescribePath(graph, secrets, i);
    leak.untrusted_path = DescribePath(graph, labelled.Reaches(i) ? labelled : untrusted, i);
    leak.remedies = KeepPrivateDataFrom(graph, secrets, i);
    if (holder.is_external) continue;
    std::vector<LinkChange>& removals = leak.remedies.emplace_back();
    for (const size_t arrow : holder.exits) {
      leak.exits.push_back(graph.arrows[arrow]);
      removals.push_back({graph.arrows[arrow]});
    }
  }
  return leaks;
}

std::string Explain(const Leak& leak) {
  std::vector<std::string> exits;
  exits.reserve(leak.exits.size());
  for (const Arrow& arrow : leak.exits) exits.push_back(Format("{} -> {}", arrow.from, arrow.to));
  if (exits.empty()) exits.push_back(leak.name + " itself, which is external");
  std::string text = Format("  private:   {}\n  untrusted: {}\n  way out:   {}", leak.private_path,
                            leak.untrusted_path, ListSome(exits));
  for (std::string_view lead = "to cut it:";
       const std::vector<LinkChange>& remedy : leak.remedies) {
    text += Format("\n  {:10} {}", lead, DescribeRemedy(remedy));
    lead = "or:";
  }
  return text;
}

std::vector<Exposure> Exposures(const Topology& topology) {
  if (!HasLabels(topology)) return {};
  const DataPaths graph = DataPathsOf(topology);
  const Reachability secrets(graph, IsPrivate);
  const Reachability untrusted(graph, IsUntrusted);
  std::vector<Exposure> exposures;
  for (size_t i = 0; i < topology.agents.size(); ++i) {
    const DataHolder& holder = graph.holders[i];
    exposures.push_back(
        {holder.name, secrets.Reaches(i), untrusted.Reaches(i), holder.has_way_out()});
  }
  return exposures;
}

}  // namespace bulkhead::topologies
