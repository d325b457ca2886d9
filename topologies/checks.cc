#include "topologies/checks.h"

#include <array>
#include <optional>

#include "base/text.h"
#include "topologies/names.h"
#include "topologies/problems.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

enum class NameKind { kAgent, kQueue, kTopic, kBoard, kService, kOperator };

std::string_view Describe(NameKind kind) {
  constexpr std::array<std::string_view, 6> kNouns = {"an agent", "a queue",   "a topic",
                                                      "a board",  "a service", "the operator"};
  return kNouns.at(static_cast<size_t>(kind));
}

// Checks the names of agents, queues, topics, boards and services, which share one namespace, and
// the links between them.
class NameChecker {
 public:
  NameChecker(const Topology& topology, const Limits& limits, FlawList& flaws)
      : topology_(topology), limits_(limits), flaws_(flaws) {}

  void Run() {
    CheckSpelling(topology_.name, {Part::kName});
    DeclareNames();
    CheckLead();
    CheckReplicas();
    for (size_t i = 0; i < topology_.links.size() && !flaws_.full(); ++i) CheckLink(i);
  }

 private:
  template <class... Args>
  void Report(TopologyLocation place, fmt::format_string<const Args&...> format,
              const Args&... arguments) {
    flaws_.Report(place, format, arguments...);
  }

  void CheckSpelling(const std::string& name, TopologyLocation place) {
    if (!IsName(name)) Report(place, "{}", NotAName(name));
  }

  void Declare(const std::string& name, NameKind kind, TopologyLocation place) {
    CheckSpelling(name, place);
    const auto [first, added] = kinds_.emplace(name, kind);
    if (added) {
      names_.push_back(name);
    } else if (first->second == NameKind::kOperator) {
      Report(place, "the name \"{}\" is reserved for whoever starts the session", name);
    } else {
      Report(place, "\"{}\" is already the name of {}", Excerpt(name), Describe(first->second));
    }
  }

  void DeclareNames() {
    kinds_.emplace(kOperator, NameKind::kOperator);
    if (topology_.agents.empty()) Report({Part::kAgents}, "a topology needs at least one agent");
    size_t i = 0;
    for (const Agent& agent : topology_.agents)
      Declare(agent.name, NameKind::kAgent, {Part::kAgent, i++});
    agents_ = names_;
    i = 0;
    for (const Queue& queue : topology_.queues)
      Declare(queue.name, NameKind::kQueue, {Part::kQueue, i++});
    i = 0;
    for (const std::string& name : topology_.topics)
      Declare(name, NameKind::kTopic, {Part::kTopic, i++});
    i = 0;
    for (const std::string& name : topology_.boards)
      Declare(name, NameKind::kBoard, {Part::kBoard, i++});
    i = 0;
    for (const Service& service : topology_.services)
      Declare(service.name, NameKind::kService, {Part::kService, i++});
    names_.emplace_back(kOperator);
  }

  std::optional<NameKind> Resolve(const std::string& name, TopologyLocation place) {
    if (const auto found = kinds_.find(name); found != kinds_.end()) return found->second;
    const auto group = kinds_.find(name.substr(0, name.find('.')));
    if (group != kinds_.end() && group->second == NameKind::kAgent && !name.ends_with('.')) {
      Report(place, "\"{}\" is one instance; write {}, which stands for all of them", Excerpt(name),
             group->first);
      return std::nullopt;
    }
    const bool lead = place.part == Part::kLead;
    flaws_.ReportUnknown(place, lead ? "agent" : "name", name, lead ? agents_ : names_);
    return std::nullopt;
  }

  void CheckLead() {
    if (!topology_.lead || agents_.empty()) return;
    const std::optional<NameKind> kind = Resolve(*topology_.lead, {Part::kLead});
    if (kind && kind != NameKind::kAgent) {
      Report({Part::kLead}, "the lead must be an agent, and \"{}\" is {}; the agents are: {}",
             *topology_.lead, Describe(*kind), ListSome(agents_));
    }
  }

  void CheckReplicas() {
    uint64_t total = 0;
    for (size_t i = 0; i < topology_.agents.size(); ++i) {
      const Replicas replicas = topology_.agents[i].replicas.value_or(Replicas());
      if (replicas.max == 0) {
        Report({Part::kReplicas, i}, "replicas: at least 1 must be allowed; 0..1 starts on demand");
      } else if (replicas.min > replicas.max) {
        Report({Part::kReplicas, i}, "replicas: a range goes upward, as in {}..{}", replicas.max,
               replicas.min);
      }
      if (total <= limits_.agents && (total += replicas.max) > limits_.agents) {
        Report({Part::kReplicas, i},
               "a topology holds {} agents, replicas included; use fewer, or raise limits.agents "
               "in the config file",
               limits_.agents);
      }
    }
  }

  void CheckLink(size_t index) {
    const Link& link = topology_.links[index];
    const TopologyLocation place{Part::kLinkFrom, index};
    const std::optional<NameKind> from = Resolve(link.from, place);
    const std::optional<NameKind> to = Resolve(link.to, {Part::kLinkTo, index});
    if (!from || !to) return;

    const std::string arrow = Format("{} -> {}", link.from, link.to);
    const bool has_options =
        link != Link{.from = link.from, .to = link.to, .accept_risk = link.accept_risk};
    if (from == NameKind::kService) {
      Report(place, "{} leads out of a service, which only answers; write AGENT -> {}", arrow,
             link.from);
    } else if (to == NameKind::kService && from != NameKind::kAgent) {
      Report(place, "{} starts at {}, and only an agent can link to a service", arrow,
             Describe(*from));
    } else if (to == NameKind::kService && has_options) {
      Report(place, "{} takes no options but accept_risk: the service says what it allows", arrow);
    } else if (from == NameKind::kOperator || to == NameKind::kOperator) {
      if (has_options || link.accept_risk)
        Report(place, "{} takes no options: links never restrict the operator", arrow);
    } else if (from != NameKind::kAgent && to != NameKind::kAgent) {
      Report(place, "{} joins {} to {}; put an agent between them", arrow, Describe(*from),
             Describe(*to));
    } else if (from != NameKind::kAgent && has_options) {
      Report(place, "{} takes no options but accept_risk; put them on the links into {}", arrow,
             link.from);
    } else if (!link.replies && to != NameKind::kAgent && to != NameKind::kQueue) {
      Report(place, "{} cannot take `replies`, as {} never answers", arrow, Describe(*to));
    } else if (!link.ports.empty() && to != NameKind::kAgent) {
      Report(place, "{} cannot take `ports`, as {} runs no server", arrow, Describe(*to));
    } else if (link.approve && to == NameKind::kBoard) {
      Report(place, "{} cannot take `approve`, as a write to a board is no message", arrow);
    } else if (link.approve && !link.ports.empty()) {
      Report(place,
             "{} cannot take both `approve` and `ports`, as nobody would see what a port carries",
             arrow);
    } else if (*links_.try_emplace(arrow, &link).first->second != link) {
      Report(place, "{} is declared earlier with other options; keep one of the two", arrow);
    }
  }

  const Topology& topology_;
  const Limits& limits_;
  FlawList& flaws_;
  std::map<std::string, NameKind> kinds_;
  std::vector<std::string> agents_;
  std::vector<std::string> names_;
  std::map<std::string, const Link*> links_;
};

// One flaw in `defaults` comes back with every agent, and must not crowd out the others.
constexpr size_t kMostFlaws = 100'000;

}  // namespace

std::vector<Flaw> Check(const Topology& topology, const Limits& limits) {
  FlawList flaws;
  NameChecker(topology, limits, flaws).Run();
  CheckSandboxes(topology, flaws);
  CheckServices(topology, flaws);
  return std::move(flaws).Take();
}

void RemoveRepeatedLinks(Topology& topology) {
  std::set<std::pair<std::string, std::string>> seen;
  std::vector<Link> links;
  for (Link& link : topology.links) {
    if (seen.emplace(link.from, link.to).second) links.push_back(std::move(link));
  }
  topology.links = std::move(links);
}

bool FlawList::full() const {
  return messages_.size() >= kMostProblems || flaws_.size() >= kMostFlaws;
}

void FlawList::Add(TopologyLocation place, std::string message) {
  if (full()) return;
  messages_.insert(message);
  flaws_.push_back({place, std::move(message)});
}

void FlawList::ReportUnknown(TopologyLocation place, std::string_view noun, const std::string& name,
                             const std::vector<std::string>& choices, std::string_view others) {
  if (full()) return;
  const auto [unknown, added] = unknown_.try_emplace({std::string(noun), name});
  if (added) {
    unknown->second = Format(
        "unknown {} \"{}\"{}; {}{}", noun, Excerpt(name), DidYouMean(name, choices),
        choices.empty() ? "none is declared" : "the choices are: " + ListSome(choices), others);
  }
  Add(place, unknown->second);
}

void FlawList::CheckVariable(TopologyLocation place, std::string_view key,
                             const std::string& name) {
  if (!IsVariableName(name)) {
    Report(place,
           "{}: \"{}\" is not a variable name; use letters, digits and _, and no digit first", key,
           Excerpt(name));
  } else if (name.starts_with("AGENTLINK_")) {
    Report(place, "{}: {} cannot be set, as names that start with AGENTLINK_ are Bulkhead's", key,
           Excerpt(name));
  }
}

bool FlawList::CheckSecret(TopologyLocation place, std::string_view key, const std::string& name) {
  if (IsVariableName(name)) return true;
  Report(place,
         "{}: expected a secret's name, such as API_KEY, of letters, digits and _; its value is "
         "given when the session starts",
         key);
  return false;
}

}  // namespace bulkhead::topologies
