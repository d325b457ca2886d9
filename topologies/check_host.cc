// Checks that the files and folders that a topology names exist on this host.

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "topologies/checks.h"

namespace bulkhead::topologies {
namespace {

namespace fs = std::filesystem;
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

}  // namespace bulkhead::topologies
