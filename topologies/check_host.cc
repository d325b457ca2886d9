// Checks a topology against this host: that the files and folders that it names exist, and that its
// commands and variables are within the lengths that Linux allows a new process.

#include <linux/limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "topologies/checks.h"
#include "topologies/model.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

// Returns why `path` cannot be put in a sandbox, or nothing if it can.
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

bool IsFolder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

// Checks the paths of one agent or template.
class PathChecker {
 public:
  PathChecker(std::string owner, FlawList& flaws) : owner_(std::move(owner)), flaws_(flaws) {}

  bool CheckPath(const fs::path& path, std::string_view key, TopologyLocation place) {
    const std::optional<std::string> why = Unusable(path);
    if (why) flaws_.Report(place, "{} of {}: {} {}", key, owner_, path.native(), *why);
    return !why;
  }

  void CheckFiles(const std::vector<File>& files, TopologyLocation from_place,
                  TopologyLocation to_place) {
    for (size_t item = 0; item < files.size(); ++item) {
      const auto& [from, to] = files[item];
      if (!CheckPath(from, "files", from_place.At(item)) || to != "." || IsFolder(from)) continue;
      flaws_.Report(to_place.At(item),
                    "files of {}: a file cannot be /workspace itself; write to: {}", owner_,
                    from.filename().native());
    }
  }

  void CheckBase(const Base& base, std::string_view key, TopologyLocation place) {
    if (base.kind == Base::Kind::kPath) CheckPath(base.where, key, place);
  }

  void CheckWorkspace(const fs::path& from, TopologyLocation place) {
    if (!CheckPath(from, "workspace", place) || IsFolder(from)) return;
    flaws_.Report(place, "workspace of {}: {} is not a folder; list single files in `files`",
                  owner_, from.native());
  }

 private:
  std::string owner_;
  FlawList& flaws_;
};

void CheckAgent(const Agent& agent, size_t index, FlawList& flaws) {
  PathChecker checker("agent " + agent.name, flaws);
  checker.CheckFiles(agent.files, {Part::kFileFrom, index}, {Part::kFileTo, index});
  if (agent.workspace) checker.CheckWorkspace(agent.workspace->from, {Part::kWorkspace, index});
  for (size_t item = 0; item < agent.mounts.size(); ++item) {
    checker.CheckPath(agent.mounts[item].from, "mounts", {Part::kMountFrom, index, item});
  }
  for (size_t item = 0; item < agent.bases.size(); ++item) {
    checker.CheckBase(agent.bases[item], "template", {Part::kBase, index, item});
  }
  for (size_t item = 0; item < agent.tools.size(); ++item) {
    const std::string& tool = agent.tools[item];
    if (tool.starts_with('/')) checker.CheckPath(tool, "tools", {Part::kTool, index, item});
  }
}

using Environment = std::map<std::string, std::string>;

// The kernel's MAX_ARG_STRLEN with 4 KiB pages, less the final NUL.
constexpr size_t kLongestString = 128 * kKiB - 1;
// The kernel allows a quarter of the stack's limit, which is 8 MiB unless someone changed it. The
// rest is left for the variables that Bulkhead and an image add.
constexpr size_t kLongestTotal = 2 * kMiB - 64 * kKiB;
constexpr size_t kStringOverhead = 1 + sizeof(char*);  // Its NUL, and the pointer to it.

Result<void> CheckTotal(const std::string& owner, const std::vector<std::string>& argv,
                        const Environment& env) {
  size_t total = 0;
  for (const std::string& argument : argv) total += argument.size() + kStringOverhead;
  for (const auto& [name, value] : env) total += name.size() + 1 + value.size() + kStringOverhead;
  if (total <= kLongestTotal) return {};
  return Fail(Code::kInvalid,
              "the command and variables of {} take {} bytes, and Linux leaves room for {}; move "
              "the long ones into `files`",
              Excerpt(owner), total, kLongestTotal);
}

// Returns `own`, added over the variables of the templates that `base` is made of.
Environment WithTemplates(const Topology& topology, const Base& base, Environment own) {
  const std::vector<const Template*> lineage = Lineage(topology, base);
  for (auto next = lineage.rbegin(); next != lineage.rend(); ++next) {
    own.insert((*next)->env.begin(), (*next)->env.end());
  }
  return own;
}

void CheckArguments(const std::vector<std::string>& argv, std::string_view key,
                    TopologyLocation place, FlawList& flaws) {
  for (const std::string& argument : argv) {
    if (argument.size() <= kLongestString) continue;
    flaws.Report(place,
                 "{}: \"{}\" has {} bytes, and Linux takes {} in one argument; put it in a "
                 "file, and list that in `files`",
                 key, Excerpt(argument, 20), argument.size(), kLongestString);
  }
}

void CheckVariables(const Environment& env, TopologyLocation place, FlawList& flaws) {
  for (const auto& [name, value] : env) {
    if (const size_t size = name.size() + 1 + value.size(); size > kLongestString) {
      flaws.Report(place,
                   "env: {} has {} bytes with its name, and Linux takes {} in one variable; put "
                   "it in a file, and list that in `files`",
                   Excerpt(name), size, kLongestString);
    }
    ++place.item;
  }
}

// Checks the `to` of each entry of `files` or `mounts`.
template <class Entry>
void CheckDestinations(const std::vector<Entry>& entries, TopologyLocation place, FlawList& flaws) {
  for (const Entry& entry : entries) {
    const auto is_long = [](const auto& name) { return name.native().size() > NAME_MAX; };
    if (entry.to.native().size() >= PATH_MAX || std::ranges::any_of(entry.to, is_long)) {
      flaws.Report(place, "to: \"{}\" is too long; a name holds {} bytes, and a path {}",
                   Excerpt(entry.to.native(), 20), NAME_MAX, PATH_MAX - 1);
    }
    ++place.item;
  }
}

}  // namespace

std::vector<Flaw> CheckHost(const Topology& topology) {
  FlawList flaws;
  for (size_t i = 0; i < topology.agents.size() && !flaws.full(); ++i) {
    CheckAgent(topology.agents[i], i, flaws);
  }
  for (size_t i = 0; i < topology.templates.size() && !flaws.full(); ++i) {
    const Template& declared = topology.templates[i];
    PathChecker checker("template " + declared.name, flaws);
    checker.CheckBase(declared.from, "from", {Part::kTemplateBase, i});
    checker.CheckFiles(declared.files, {Part::kTemplateFileFrom, i}, {Part::kTemplateFileTo, i});
  }
  return std::move(flaws).Take();
}

Result<void> CheckTotalLength(const Topology& topology, const Agent& agent,
                              const Environment& secrets) {
  Environment env = agent.env;
  for (const auto& [variable, name] : agent.secrets) {
    const auto found = secrets.find(name);
    env[variable] = found != secrets.end() ? found->second : "";
  }
  for (const Base& base : agent.bases) {
    BH_TRY(CheckTotal(agent.name, agent.run, WithTemplates(topology, base, env)));
  }
  return {};
}

std::vector<Flaw> CheckLengths(const Topology& topology) {
  FlawList flaws;
  const auto report = [&](TopologyLocation place, const Result<void>& total) {
    if (!total) flaws.Report(place, "{}", total.error().message);
  };
  for (size_t i = 0; i < topology.agents.size() && !flaws.full(); ++i) {
    const Agent& agent = topology.agents[i];
    CheckArguments(agent.run, "run", {Part::kRun, i}, flaws);
    CheckVariables(agent.env, {Part::kEnv, i}, flaws);
    CheckDestinations(agent.files, {Part::kFileTo, i}, flaws);
    CheckDestinations(agent.mounts, {Part::kMountTo, i}, flaws);
    report({Part::kAgent, i}, CheckTotalLength(topology, agent, {}));
  }
  for (size_t i = 0; i < topology.templates.size() && !flaws.full(); ++i) {
    const Template& declared = topology.templates[i];
    CheckVariables(declared.env, {Part::kTemplateEnv, i}, flaws);
    CheckDestinations(declared.files, {Part::kTemplateFileTo, i}, flaws);
    const Environment env = WithTemplates(topology, declared.from, declared.env);
    for (size_t step = 0; step < declared.setup.size(); ++step) {
      const TopologyLocation place{Part::kTemplateSetup, i, step};
      CheckArguments(declared.setup[step], "setup", place, flaws);
      report(place, CheckTotal(declared.name, declared.setup[step], env));
    }
  }
  return std::move(flaws).Take();
}

}  // namespace bulkhead::topologies
