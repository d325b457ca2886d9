#include "topologies/data_paths.h"

#include <map>
#include <string_view>
#include <utility>

namespace bulkhead::topologies {
namespace {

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

}  // namespace

DataPaths DataPathsOf(const Topology& topology) { return DataPathFinder(topology).Make(); }

}  // namespace bulkhead::topologies
