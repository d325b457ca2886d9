#include "topologies/leaks.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

constexpr size_t kNoIndex = std::numeric_limits<size_t>::max();

// An agent, queue, topic, board, service or template.
struct DataHolder {
  std::string name;
  Labels labels;                          // A service that is not trusted is untrusted here.
  std::optional<TopologyLocation> place;  // Set only for what runs code: an agent or a template.
  std::vector<size_t> paths_out;          // Indexes into DataPaths::all.
  std::vector<size_t> exits;              // Its arrows to services that are not trusted.
  bool is_external = false;  // An external agent is untrusted, and is itself a way out.

  bool has_way_out() const { return is_external || !exits.empty(); }
};

struct DataPath {
  enum class Kind { kMessage, kReply, kPort, kWrite, kRead, kAnswer, kBake };

  size_t from = 0;
  size_t to = 0;
  Kind kind = Kind::kMessage;
  size_t arrow = kNoIndex;  // kNoIndex for what a template bakes into a sandbox.
  LinkFix fix = LinkFix::kRemove;
};

// The graph on which the leak check runs: every way in which data can pass between the parts of a
// topology. The topology must have passed its other checks.
// The operator is a person, and so has no data paths. Nor has a link with `accept_risk`.
struct DataPaths {
  std::vector<DataHolder> holders;  // The agents come first, in the topology's order.
  std::vector<Arrow> arrows;
  std::vector<DataPath> all;
};

class DataPathFinder {
 public:
  explicit DataPathFinder(const Topology& topology) : topology_(topology) {}

  DataPaths Make() && {
    DeclareAll();
    for (const Link& link : topology_.links) {
      if (!link.accept_risk && link.from != kOperator && link.to != kOperator) AddLink(link);
    }
    for (const Template& baked : topology_.templates) {
      const size_t holder = templates_.at(baked.name);
      AddBase(baked.from, holder);
      for (const std::string& service : baked.links) {
        AddService(holder, names_.at(service).holder);
      }
    }
    for (size_t i = 0; i < topology_.agents.size(); ++i) {
      for (const Base& base : topology_.agents[i].bases) AddBase(base, i);
    }
    return std::move(made_);
  }

 private:
  using Kind = DataPath::Kind;
  enum class Role { kAgent, kQueue, kTopic, kBoard, kService };

  struct Named {
    Role role;
    size_t holder;
  };

  size_t AddHolder(DataHolder holder) {
    made_.holders.push_back(std::move(holder));
    return made_.holders.size() - 1;
  }

  void Declare(const std::string& name, Role role, Labels labels = {},
               std::optional<TopologyLocation> place = {}) {
    names_.emplace(name, Named{role, AddHolder({name, labels, place})});
  }

  // Replies to a queue's messages reach its senders and not its readers, so they have a holder of
  // their own.
  static size_t RepliesOf(Named named) { return named.holder + (named.role == Role::kQueue); }

  void DeclareAll() {
    for (size_t i = 0; const Agent& agent : topology_.agents) {
      Declare(agent.name, Role::kAgent, agent.labels,
              TopologyLocation{TopologyLocation::Part::kAgent, i++});
      DataHolder& holder = made_.holders.back();
      holder.is_external = agent.external.has_value();
      holder.labels.untrusted |= holder.is_external;
    }
    for (const Queue& queue : topology_.queues) {
      Declare(queue.name, Role::kQueue);
      AddHolder({queue.name});
    }
    for (const std::string& topic : topology_.topics) Declare(topic, Role::kTopic);
    for (const std::string& board : topology_.boards) Declare(board, Role::kBoard);
    for (const Service& service : topology_.services) {
      Labels labels = service.labels;
      labels.untrusted = !labels.trusted;
      Declare(service.name, Role::kService, labels);
    }
    for (size_t i = 0; const Template& baked : topology_.templates) {
      const TopologyLocation place{TopologyLocation::Part::kTemplate, i++};
      templates_[baked.name] = AddHolder({"template " + baked.name, {}, place});
    }
  }

  size_t AddArrow(size_t from, size_t to) {
    made_.arrows.push_back({made_.holders[from].name, made_.holders[to].name});
    return made_.arrows.size() - 1;
  }

  void Add(const DataPath& path) {
    made_.holders[path.from].paths_out.push_back(made_.all.size());
    made_.all.push_back(path);
  }

  void AddBase(const Base& base, size_t user) {
    if (base.kind == Base::Kind::kTemplate) Add({templates_.at(base.where), user, Kind::kBake});
  }

  // Nothing leads into a service: one that is trusted passes nothing on, and any other is an exit.
  void AddService(size_t user, size_t service) {
    const size_t arrow = AddArrow(user, service);
    Add({service, user, Kind::kAnswer, arrow});
    if (made_.holders[service].labels.untrusted) made_.holders[user].exits.push_back(arrow);
  }

  void AddLink(const Link& link) {
    const Named from = names_.at(link.from);
    const Named to = names_.at(link.to);
    if (to.role == Role::kService) return AddService(from.holder, to.holder);
    const size_t arrow = AddArrow(from.holder, to.holder);
    const auto both_ways = [&](Kind there, Kind back) {
      Add({from.holder, to.holder, there, arrow});
      Add({to.holder, from.holder, back, arrow});
    };
    if (from.role != Role::kAgent) {
      Add({from.holder, to.holder, from.role == Role::kBoard ? Kind::kRead : Kind::kMessage,
           arrow});
      if (from.role == Role::kQueue) Add({to.holder, RepliesOf(from), Kind::kReply, arrow});
    } else if (to.role == Role::kBoard) {
      both_ways(Kind::kWrite, Kind::kRead);  // Only writers take locks, so those add nothing.
    } else if (!link.ports.empty()) {
      both_ways(Kind::kMessage, Kind::kPort);
    } else {
      if (!link.approve) Add({from.holder, to.holder, Kind::kMessage, arrow, LinkFix::kApprove});
      if (link.replies && to.role != Role::kTopic) {
        Add({RepliesOf(to), from.holder, Kind::kReply, arrow, LinkFix::kNoReplies});
      }
    }
  }

  const Topology& topology_;
  DataPaths made_;
  std::map<std::string_view, Named> names_;
  std::map<std::string_view, size_t> templates_;
};

DataPaths DataPathsOf(const Topology& topology) { return DataPathFinder(topology).Make(); }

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
