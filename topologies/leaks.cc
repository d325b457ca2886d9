#include "topologies/leaks.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/format.h"
#include "base/text.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

constexpr size_t kPathEnd = 6;   // Of a long path, so many steps at each end are shown and tried.
constexpr size_t kMostCuts = 8;  // In one remedy.

bool HasLabels(const Topology& topology) {
  const auto labelled = [](const auto& part) { return part.labels != Labels(); };
  return std::ranges::any_of(topology.agents, labelled) ||
         std::ranges::any_of(topology.services, labelled);
}

// Where data gets to from the holders that `is_source` picks, by the shortest paths, once the
// channels in `closed` are.
class Spread {
 public:
  Spread(const DataPaths& channels, bool (*is_source)(const Holder&),
         const std::vector<size_t>& closed = {})
      : channels_(channels),
        reached_(channels.holders.size()),
        by_(channels.holders.size(), kNoIndex) {
    std::vector<size_t> queue;
    for (size_t i = 0; i < reached_.size(); ++i) {
      reached_[i] = is_source(channels.holders[i]);
      if (reached_[i]) queue.push_back(i);
    }
    for (size_t next = 0; next < queue.size(); ++next) {
      for (const size_t index : channels.holders[queue[next]].channels) {
        const size_t to = channels.all[index].to;
        if (reached_[to] || std::ranges::find(closed, index) != closed.end()) continue;
        reached_[to] = true;
        by_[to] = index;
        queue.push_back(to);
      }
    }
  }

  bool Reaches(size_t holder) const { return reached_[holder]; }

  // Channels. Empty for a source.
  std::vector<size_t> PathTo(size_t holder) const {
    std::vector<size_t> path;
    for (; by_[holder] != kNoIndex; holder = channels_.all[by_[holder]].from) {
      path.push_back(by_[holder]);
    }
    std::ranges::reverse(path);
    return path;
  }

 private:
  const DataPaths& channels_;
  std::vector<bool> reached_;
  std::vector<size_t> by_;
};

bool IsPrivate(const Holder& holder) { return holder.labels.is_private; }
bool IsUntrusted(const Holder& holder) { return holder.labels.untrusted; }
bool IsUntrustedAgent(const Holder& holder) { return holder.labels.untrusted && holder.place; }

bool IsNearAnEnd(size_t step, size_t steps) { return step < kPathEnd || steps - step <= kPathEnd; }

std::string DescribePath(const DataPaths& channels, const Spread& spread, size_t holder) {
  constexpr std::array<std::string_view, 7> kArrows = {
      "->", "-reply->", "-port->", "-write->", "-read->", "-answer->", "-bake->"};
  const std::vector<size_t> path = spread.PathTo(holder);
  if (path.empty()) return channels.holders[holder].name + " itself";
  std::string text = channels.holders[channels.all[path[0]].from].name;
  for (size_t i = 0; i < path.size(); ++i) {
    const DataPath& channel = channels.all[path[i]];
    if (IsNearAnEnd(i, path.size())) {
      text += Format(" {} {}", kArrows.at(static_cast<size_t>(channel.kind)),
                     channels.holders[channel.to].name);
    } else if (i == kPathEnd) {
      text += Format(" ({} more)", path.size() - 2 * kPathEnd);
    }
  }
  return text;
}

std::vector<Cut> CutsOf(const DataPaths& channels, const std::vector<size_t>& closed) {
  std::vector<Cut> cuts;
  cuts.reserve(closed.size());
  for (const size_t index : closed) {
    const DataPath& channel = channels.all[index];
    cuts.push_back({channels.arrows[channel.arrow], channel.closure});
  }
  return cuts;
}

// For where no one cut is enough: cuts path after path, each as near to `holder` as it can.
std::vector<size_t> CloseEveryPath(const DataPaths& channels, size_t holder) {
  for (std::vector<size_t> closed; closed.size() <= kMostCuts;) {
    const Spread spread(channels, IsPrivate, closed);
    if (!spread.Reaches(holder)) return closed;
    const std::vector<size_t> path = spread.PathTo(holder);
    const auto last = std::find_if(path.rbegin(), path.rend(), [&](size_t index) {
      return channels.all[index].arrow != kNoIndex;
    });
    if (last == path.rend()) break;
    closed.push_back(*last);
  }
  return {};
}

// A way out brings in untrusted text too, so no cut of an untrusted path is ever enough.
std::vector<std::vector<Cut>> KeepPrivateDataFrom(const DataPaths& channels, const Spread& spread,
                                                  size_t holder) {
  std::vector<std::vector<Cut>> remedies;
  const std::vector<size_t> path = spread.PathTo(holder);
  for (size_t i = 0; i < path.size(); ++i) {
    if (!IsNearAnEnd(i, path.size()) || channels.all[path[i]].arrow == kNoIndex) continue;
    if (Spread(channels, IsPrivate, {path[i]}).Reaches(holder)) continue;
    remedies.push_back(CutsOf(channels, {path[i]}));
  }
  if (!remedies.empty()) return remedies;
  const std::vector<size_t> closed = CloseEveryPath(channels, holder);
  if (!closed.empty()) remedies.push_back(CutsOf(channels, closed));
  return remedies;
}

std::string DescribeRemedy(const std::vector<Cut>& cuts) {
  constexpr std::array<std::string_view, 3> kVerbs = {"put `approve: true` on",
                                                      "put `replies: false` on", "remove"};
  std::vector<std::string> steps;
  for (const auto& [arrow, closure] : std::span(cuts).first(std::min(cuts.size(), kMostCuts))) {
    steps.push_back(
        Format("{} {} -> {}", kVerbs.at(static_cast<size_t>(closure)), arrow.from, arrow.to));
  }
  if (cuts.size() > kMostCuts) steps.push_back(Format("{} more", cuts.size() - kMostCuts));
  return Join(steps, ", and ");
}

}  // namespace

std::vector<Leak> FindLeaks(const Topology& topology) {
  if (!HasLabels(topology)) return {};
  const DataPaths channels = DataPathsOf(topology);
  const Spread secrets(channels, IsPrivate);
  const Spread strangers(channels, IsUntrusted);
  const Spread labelled(channels, IsUntrustedAgent);
  std::vector<Leak> leaks;
  for (size_t i = 0; i < channels.holders.size(); ++i) {
    const Holder& holder = channels.holders[i];
    if (!holder.place || !holder.has_way_out() || !secrets.Reaches(i) || !strangers.Reaches(i)) {
      continue;
    }
    Leak& leak = leaks.emplace_back(Leak{holder.name, *holder.place});
    if (leaks.size() > kMostExplained) continue;
    leak.private_path = DescribePath(channels, secrets, i);
    leak.untrusted_path = DescribePath(channels, labelled.Reaches(i) ? labelled : strangers, i);
    leak.remedies = KeepPrivateDataFrom(channels, secrets, i);
    if (holder.is_external) continue;
    std::vector<Cut>& removals = leak.remedies.emplace_back();
    for (const size_t arrow : holder.exits) {
      leak.exits.push_back(channels.arrows[arrow]);
      removals.push_back({channels.arrows[arrow]});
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
  for (std::string_view lead = "to cut it:"; const std::vector<Cut>& remedy : leak.remedies) {
    text += Format("\n  {:10} {}", lead, DescribeRemedy(remedy));
    lead = "or:";
  }
  return text;
}

std::vector<Exposure> Exposures(const Topology& topology) {
  if (!HasLabels(topology)) return {};
  const DataPaths channels = DataPathsOf(topology);
  const Spread secrets(channels, IsPrivate);
  const Spread strangers(channels, IsUntrusted);
  std::vector<Exposure> exposures;
  for (size_t i = 0; i < topology.agents.size(); ++i) {
    const Holder& holder = channels.holders[i];
    exposures.push_back(
        {holder.name, secrets.Reaches(i), strangers.Reaches(i), holder.has_way_out()});
  }
  return exposures;
}

}  // namespace bulkhead::topologies
