#include "broker/control/file_checks.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "broker/core/policy.h"
#include "broker/sandboxes/backend/seed_delivery.h"
#include "broker/sandboxes/imports/workspace.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::control {
namespace {

constexpr size_t kMostConflictsShown = 20;  // For one instance.

void AddConflicts(const std::string& who, const std::vector<std::string>& conflicts,
                  std::vector<std::string>& warnings) {
  for (size_t i = 0; i < std::min(conflicts.size(), kMostConflictsShown); ++i) {
    warnings.push_back(Format("{}: {}", who, conflicts[i]));
  }
  if (conflicts.size() <= kMostConflictsShown) return;
  warnings.push_back(Format("{}: and {} more, which `bulkhead logs` lists", who,
                            conflicts.size() - kMostConflictsShown));
}

bool LeadsTo(const fs::path& from, const fs::path& file) {
  std::error_code error;
  const fs::path real = fs::canonical(from, error);
  return !error && IsWithin(file, real);
}

Result<void> CheckSecretFile(const topologies::Topology& topology, const fs::path& file,
                             const fs::path& home) {
  const auto refuse = [&](const std::string& who, std::string_view key, std::string_view fix) {
    return Fail(Code::kInvalid, "{} could read the secrets in {} through its `{}`; {}", who,
                Printable(file.native()), key, fix);
  };
  constexpr std::string_view kMove = "move that file elsewhere";
  const auto shows = [&](const auto& entry) { return LeadsTo(entry.from, file); };
  for (const topologies::Template& baked : topology.templates) {
    if (std::ranges::any_of(baked.files, shows)) {
      return refuse("template " + baked.name, "files", kMove);
    }
  }
  std::vector<topologies::Workspace> cleared;
  for (const topologies::Agent& agent : topology.agents) {
    if (std::ranges::any_of(agent.files, shows)) return refuse(agent.name, "files", kMove);
    if (std::ranges::any_of(agent.mounts, shows)) return refuse(agent.name, "mounts", kMove);
    const std::optional<topologies::Workspace>& workspace = agent.workspace;
    if (!workspace || !shows(*workspace) || std::ranges::count(cleared, *workspace) > 0) continue;
    BH_ASSIGN(const bool has, imports::WorkspaceHas(*workspace, home, file));
    if (has) return refuse(agent.name, "workspace", "name that file in .gitignore or `exclude`");
    cleared.push_back(*workspace);
  }
  return {};
}

}  // namespace

Result<void> CheckSecretFiles(const topologies::Topology& topology,
                              const std::vector<fs::path>& files, const fs::path& home) {
  for (const fs::path& file : files) BH_TRY(CheckSecretFile(topology, file, home));
  return {};
}

Task<std::vector<std::string>> FindFileConflicts(Loop& loop, sessions::HostedSession& session) {
  std::map<std::string, std::string> stamps = session.record().seeds;
  std::erase_if(stamps, [&](const auto& entry) {
    const topologies::Agent* agent = session.FindAgent(entry.first);
    return agent == nullptr || agent->fresh;
  });
  if (stamps.empty()) co_return {};
  std::set<std::string> living;
  for (const core::InstanceRef& place : session.view()->Lives()) living.insert(place.volume);
  auto gather = [=, folder = session.folder(), cache = session.lives().layers(),
                 workspaces = sessions::Workspaces(session)] {
    std::vector<std::string> warnings;
    for (const std::string& name : NamesIn(folder.volumes())) {
      const auto stamp = stamps.find(std::string(core::AgentOf(name)));
      if (stamp == stamps.end()) continue;
      const sandbox::Volume volume{folder.volumes() / name};
      const std::vector<std::string> met = sandbox::TakeConflicts(volume);
      AddConflicts(name, met, warnings);
      if (living.contains(name)) continue;
      const sandbox::Seed seed{folder.seeds() / stamp->second, stamp->second};
      // If the volume cannot be read, its next start says so.
      if (const auto coming =
              sandbox::PredictConflicts(volume, seed, cache, workspaces.GivenLayers(name))) {
        AddConflicts(name + ", when it next starts", *coming, warnings);
      }
    }
    return warnings;
  };
  co_return co_await loop.Offload(std::move(gather));
}

}  // namespace bulkhead::control
