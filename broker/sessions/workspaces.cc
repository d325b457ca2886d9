#include "broker/sessions/workspaces.h"

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/core/policy.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/seed_delivery.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/unsaved_work.h"

namespace bulkhead::sessions {
namespace {

std::string AgentOfVolume(const std::string& volume) {
  return std::string(core::AgentOf(core::InstanceOfVolume(volume)));
}

// A workspace that came back from a remote box no longer stands on anything.
bool IsWhole(const sandbox::Volume& volume) {
  std::error_code ignored;
  return fs::exists(volume.whole(), ignored);
}

// What the original ignores beside its own .gitignore files, if it is still there.
imports::GitRules RulesOfOriginal(const fs::path& original) {
  const std::optional<imports::Repository> repository = imports::Repository::At(original, {});
  Result<imports::GitRules> rules = repository ? imports::GitRules::Of(*repository, original)
                                               : imports::GitRules::Around(original, {});
  return rules ? std::move(*rules) : imports::GitRules();
}

}  // namespace

std::vector<fs::path> WorkspaceLayers(const sandbox::Volume& volume, const fs::path& cache) {
  std::vector<fs::path> layers = sandbox::VolumeLayersOf(volume, cache).workspace;
  layers.insert(layers.begin(), {volume.workspace(), volume.base().workspace()});
  return layers;
}

Workspaces::Workspaces(HostedSession& session)
    : folder_(session.folder()),
      cache_(session.lives().layers()),
      prepared_(session.record().prepared),
      topology_(session.topology()) {}

const templates::Prepared* Workspaces::PreparedFor(const std::string& volume) const {
  const auto found = prepared_.find(AgentOfVolume(volume));
  return found == prepared_.end() ? nullptr : &found->second;
}

std::optional<fs::path> Workspaces::SeedOf(const std::string& volume) const {
  const std::optional<std::string> stamp = sandbox::StampOf({folder_.volumes() / volume});
  if (!stamp) return std::nullopt;
  return folder_.seeds() / *stamp;
}

std::vector<fs::path> Workspaces::GivenLayers(const std::string& volume) const {
  const templates::Prepared* found = PreparedFor(volume);
  const templates::Prepared prepared = found != nullptr ? *found : templates::Prepared();
  return sandbox::GivenLayers({folder_.volumes() / volume}, cache_,
                              prepared.roots.empty() ? sandbox::Root() : prepared.roots.front(),
                              prepared.snapshot);
}

std::vector<fs::path> Workspaces::FirstLayers(const std::string& volume) const {
  std::vector<fs::path> layers = GivenLayers(volume);
  if (const std::optional<fs::path> seed = SeedOf(volume)) layers.insert(layers.begin(), *seed);
  return layers;
}

// The volume's own layers say so, since the topology may have changed after it was made.
bool Workspaces::HasWorkspace(const std::string& volume) const {
  const sandbox::Volume parts{folder_.volumes() / volume};
  if (IsWhole(parts)) {
    const templates::Prepared* prepared = PreparedFor(volume);
    return prepared == nullptr || prepared->snapshot.has_value();
  }
  const std::vector<fs::path> layers = sandbox::VolumeLayersOf(parts, cache_).workspace;
  if (layers.empty()) return false;
  const Result<templates::CacheEntry> entry = templates::ReadEntry({layers.front().parent_path()});
  return !entry || entry->kind == templates::Kind::kWorkspace;
}

std::optional<std::string> Workspaces::UnsavedWork(const std::string& volume,
                                                   Duration patience) const {
  if (!HasWorkspace(volume)) return std::nullopt;
  WorkSearch search{.before = FirstLayers(volume),
                    .after = WorkspaceLayers({folder_.volumes() / volume}, cache_),
                    .given_layers = SeedOf(volume) ? 2U : 1U,
                    .deadline = std::chrono::steady_clock::now() + patience};
  Result<WorkFound> found = FindWork(search);
  // The original's rules take git to read, so they are read only when they could matter.
  for (size_t i = 0; found && found->files > 0 && topology_ && i < topology_->agents.size(); ++i) {
    const topologies::Agent& agent = topology_->agents[i];
    if (agent.name != AgentOfVolume(volume) || !agent.workspace) continue;
    std::error_code ignored;
    search.top = fs::weakly_canonical(agent.workspace->from, ignored);
    search.rules = RulesOfOriginal(search.top);
    found = FindWork(search);
  }
  if (!found) return Format("files that could not be checked ({})", found.error().message);
  std::vector<std::string> kinds;
  if (found->has_commits) kinds.emplace_back("new commits");
  if (found->files > 0) {
    kinds.push_back((found->files >= kMostFilesCounted ? "at least " : "") +
                    Count(found->files, "changed file"));
  }
  if (kinds.empty() && found->has_objects) kinds.emplace_back("staged changes");
  return kinds.empty() ? std::nullopt : std::optional(Join(kinds, " and "));
}

}  // namespace bulkhead::sessions
