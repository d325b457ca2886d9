#include "topologies/checks.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "topologies/names.h"
#include "topologies/problems.h"

namespace bulkhead::topologies {
namespace {

namespace fs = std::filesystem;
using Part = Place::Part;

enum class Kind { kAgent, kQueue, kTopic, kBoard, kOperator };

std::string_view Describe(Kind kind) {
  constexpr std::array<std::string_view, 5> kNouns = {"an agent", "a queue", "a topic", "a board",
                                                      "the operator"};
  return kNouns.at(static_cast<size_t>(kind));
}

bool IsAtOrUnder(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(path, folder).in2 == folder.end();
}

bool IsVariableName(std::string_view name) {
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  return !name.empty() && name.find_first_not_of(kAllowed) == std::string_view::npos &&
         (name[0] < '0' || name[0] > '9');
}

std::string Choices(const std::vector<std::string>& names) {
  constexpr size_t kMostListed = 20;
  std::vector<std::string> listed;
  for (const std::string& name : names) {
    if (listed.size() == kMostListed) {
      return Format("{} and {} more", Join(listed), names.size() - kMostListed);
    }
    listed.push_back(Excerpt(name));
  }
  return Join(listed);
}

class Checker {
 public:
  Checker(const Topology& topology, const Limits& limits) : topology_(topology), limits_(limits) {}

  std::vector<Flaw> Run() && {
    CheckSpelling(topology_.name, {Part::kName});
    DeclareNames();
    CheckLead();
    CheckReplicas();
    for (size_t i = 0; i < topology_.agents.size() && !full(); ++i) {
      CheckEnv(i);
      CheckFiles(i);
      CheckMounts(i);
    }
    for (size_t i = 0; i < topology_.links.size() && !full(); ++i) CheckLink(i);
    return std::move(flaws_);
  }

 private:
  bool full() const { return messages_.size() >= kMostProblems || flaws_.size() >= kMostFlaws; }

  template <class... Args>
  void Report(Place place, fmt::format_string<const Args&...> format, const Args&... arguments) {
    flaws_.push_back({place, Format(format, arguments...)});
    messages_.insert(flaws_.back().message);
  }

  void CheckSpelling(const std::string& name, Place place) {
    if (IsName(name)) return;
    Report(place,
           "\"{}\" is not a valid name; use a letter, then letters, digits, _ and -, at most {} in "
           "all, as in {}",
           Excerpt(name), kLongestName, MakeName(name));
  }

  void Declare(const std::string& name, Kind kind, Place place) {
    CheckSpelling(name, place);
    const auto [first, added] = kinds_.emplace(name, kind);
    if (added) {
      names_.push_back(name);
    } else if (first->second == Kind::kOperator) {
      Report(place, "the name \"{}\" is reserved for whoever starts the session", name);
    } else {
      Report(place, "\"{}\" is already the name of {}", Excerpt(name), Describe(first->second));
    }
  }

  void DeclareNames() {
    kinds_.emplace(kOperator, Kind::kOperator);
    if (topology_.agents.empty()) Report({Part::kAgents}, "a topology needs at least one agent");
    size_t i = 0;
    for (const Agent& agent : topology_.agents)
      Declare(agent.name, Kind::kAgent, {Part::kAgent, i++});
    agents_ = names_;
    i = 0;
    for (const Queue& queue : topology_.queues)
      Declare(queue.name, Kind::kQueue, {Part::kQueue, i++});
    i = 0;
    for (const std::string& name : topology_.topics)
      Declare(name, Kind::kTopic, {Part::kTopic, i++});
    i = 0;
    for (const std::string& name : topology_.boards)
      Declare(name, Kind::kBoard, {Part::kBoard, i++});
    names_.emplace_back(kOperator);
  }

  std::optional<Kind> Resolve(const std::string& name, Place place,
                              const std::vector<std::string>& choices) {
    if (const auto found = kinds_.find(name); found != kinds_.end()) return found->second;
    const auto group = kinds_.find(name.substr(0, name.find('.')));
    if (group != kinds_.end() && group->second == Kind::kAgent && !name.ends_with('.')) {
      Report(place, "\"{}\" is one instance; write {}, which stands for all of them", Excerpt(name),
             group->first);
      return std::nullopt;
    }
    const auto [unknown, added] = unknown_.try_emplace({name, &choices});
    if (added) {
      unknown->second = Format("unknown name \"{}\"{}; the choices are: {}", Excerpt(name),
                               DidYouMean(name, choices), Choices(choices));
    }
    Report(place, "{}", unknown->second);
    return std::nullopt;
  }

  void CheckLead() {
    if (!topology_.lead || agents_.empty()) return;
    const std::optional<Kind> kind = Resolve(*topology_.lead, {Part::kLead}, agents_);
    if (kind && kind != Kind::kAgent) {
      Report({Part::kLead}, "the lead must be an agent, and \"{}\" is {}; the agents are: {}",
             *topology_.lead, Describe(*kind), Choices(agents_));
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

  void CheckEnv(size_t agent) {
    size_t item = 0;
    for (const auto& [name, value] : topology_.agents[agent].env) {
      const Place place{Part::kEnv, agent, item++};
      if (!IsVariableName(name)) {
        Report(place,
               "env: \"{}\" is not a variable name; use letters, digits and _, and no digit first",
               Excerpt(name));
      } else if (name.starts_with("AGENTLINK_")) {
        Report(place, "env: {} cannot be set, as names that start with AGENTLINK_ are Bulkhead's",
               Excerpt(name));
      }
    }
  }

  void CheckFiles(size_t agent) {
    std::map<fs::path, fs::path> sources;
    size_t item = 0;
    for (const auto& [from, to] : topology_.agents[agent].files) {
      const Place place{Part::kFileTo, agent, item++};
      if (to.empty() || to.is_absolute() || std::ranges::find(to, "..") != to.end()) {
        Report(place, "files: \"{}\" is not in /workspace; set `to` to a relative path without ..",
               Excerpt(to.native()));
      } else if (const auto [first, added] = sources.emplace(to, from);
                 first->second != from && to != ".") {
        Report(place, "files: {} and {} would both be /workspace/{}; give one of them another `to`",
               first->second.native(), from.native(), to.native());
      }
    }
  }

  void CheckMounts(size_t agent) {
    std::set<fs::path> targets;
    size_t item = 0;
    for (const Mount& mount : topology_.agents[agent].mounts) {
      const Place place{Part::kMountTo, agent, item++};
      const std::string to = Excerpt(mount.to.native());
      if (!mount.to.is_absolute()) {
        Report(place, "mounts: \"{}\" must be an absolute path in the sandbox, such as /data", to);
      } else if (const std::optional<std::string_view> needed = Disturbed(mount.to)) {
        Report(place, "mounts: {} would disturb the sandbox's own {}; use a path such as /data", to,
               *needed);
      } else if (!targets.insert(mount.to).second) {
        Report(place, "mounts: something is already mounted at {}", to);
      }
    }
  }

  static std::optional<std::string_view> Disturbed(const fs::path& target) {
    // The first two are the agent's to change, so it could redirect a mount point in them.
    for (const char* own : {"/workspace", "/home/agent", "/proc", "/dev", "/run/bulkhead"}) {
      if (IsAtOrUnder(target, own) || IsAtOrUnder(own, target)) return own;
    }
    for (const char* needed : {"/usr", "/etc", "/tmp"}) {
      if (target == needed) return needed;
    }
    return std::nullopt;
  }

  void CheckLink(size_t index) {
    const Link& link = topology_.links[index];
    const Place place{Part::kLinkFrom, index};
    const std::optional<Kind> from = Resolve(link.from, place, names_);
    const std::optional<Kind> to = Resolve(link.to, {Part::kLinkTo, index}, names_);
    if (!from || !to) return;

    const std::string arrow = Format("{} -> {}", link.from, link.to);
    const bool has_options = link != Link{link.from, link.to};
    if (from == Kind::kOperator || to == Kind::kOperator) {
      if (has_options)
        Report(place, "{} takes no options: links never restrict the operator", arrow);
    } else if (from != Kind::kAgent && to != Kind::kAgent) {
      Report(place, "{} joins {} to {}; put an agent between them", arrow, Describe(*from),
             Describe(*to));
    } else if (from != Kind::kAgent && has_options) {
      Report(place, "{} takes no options; put them on the links into {}", arrow, link.from);
    } else if (!link.replies && to != Kind::kAgent && to != Kind::kQueue) {
      Report(place, "{} cannot take `replies`, as {} never answers", arrow, Describe(*to));
    } else if (*links_.try_emplace(arrow, &link).first->second != link) {
      Report(place, "{} is declared earlier with other options; keep one of the two", arrow);
    }
  }

  // One flaw in `defaults` comes back with every agent, and must not crowd out the others.
  static constexpr size_t kMostFlaws = 100'000;

  const Topology& topology_;
  const Limits& limits_;
  std::map<std::string, Kind> kinds_;
  std::vector<std::string> agents_;
  std::vector<std::string> names_;
  std::map<std::string, const Link*> links_;
  // The search for a spelling is slow, so each is kept.
  std::map<std::pair<std::string, const std::vector<std::string>*>, std::string> unknown_;
  std::vector<Flaw> flaws_;
  std::set<std::string> messages_;
};

// Why `path` cannot be put in a sandbox, or nothing.
std::optional<std::string> Unusable(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || access(path.c_str(), R_OK) != 0) {
    if (errno != ENOENT) return "cannot be read: " + std::generic_category().message(errno);
    const bool pattern = path.native().find_first_of("*$") != std::string::npos;
    return pattern ? "does not exist; * and $ are not expanded" : "does not exist";
  }
  if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) return std::nullopt;
  return "is neither a file nor a folder";
}

}  // namespace

std::vector<Flaw> Check(const Topology& topology, const Limits& limits) {
  return Checker(topology, limits).Run();
}

std::vector<Flaw> CheckHost(const Topology& topology) {
  std::vector<Flaw> flaws;
  for (size_t i = 0; i < topology.agents.size() && flaws.size() < kMostProblems; ++i) {
    const Agent& agent = topology.agents[i];
    const auto check = [&](const fs::path& path, std::string_view key, Place place) {
      const std::optional<std::string> why = Unusable(path);
      if (!why) return true;
      flaws.push_back(
          {place, Format("{} of agent {}: {} {}", key, agent.name, path.native(), *why)});
      return false;
    };
    for (size_t item = 0; item < agent.files.size(); ++item) {
      const auto& [from, to] = agent.files[item];
      std::error_code error;
      if (check(from, "files", {Part::kFileFrom, i, item}) && to == "." &&
          !fs::is_directory(from, error)) {
        flaws.push_back(
            {{Part::kFileTo, i, item},
             Format("files of agent {}: a file cannot be /workspace itself; write to: {}",
                    agent.name, from.filename().native())});
      }
    }
    for (size_t item = 0; item < agent.mounts.size(); ++item) {
      check(agent.mounts[item].from, "mounts", {Part::kMountFrom, i, item});
    }
  }
  return flaws;
}

void RemoveRepeatedLinks(Topology& topology) {
  std::set<std::pair<std::string, std::string>> seen;
  std::vector<Link> links;
  for (Link& link : topology.links) {
    if (seen.emplace(link.from, link.to).second) links.push_back(std::move(link));
  }
  topology.links = std::move(links);
}

}  // namespace bulkhead::topologies
