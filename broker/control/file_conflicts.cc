#include "broker/control/file_conflicts.h"

#include <set>

#include "base/format.h"
#include "base/fs/files.h"
#include "broker/core/policy.h"
#include "broker/sandboxes/backend/seed_delivery.h"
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

}  // namespace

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
