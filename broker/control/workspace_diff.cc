#include "broker/control/workspace_diff.h"

#include "base/format.h"
#include "broker/core/policy.h"
#include "broker/sandbox/layering.h"
#include "broker/snapshots/changes.h"
#include "broker/snapshots/snapshot.h"

namespace bulkhead::control {
namespace {

using Layers = std::vector<std::filesystem::path>;

Layers WorkspaceOf(const sandbox::Volume& volume, const std::filesystem::path& cache) {
  Layers layers = sandbox::FootingOf(volume, cache).workspace;
  layers.insert(layers.begin(), {volume.workspace(), volume.base().workspace()});
  return layers;
}

// What its `files`, `workspace` and `template` gave it.
Layers FirstWorkspaceOf(const host::HostedSession& session, const std::string& agent,
                        const sandbox::Volume& volume, const std::filesystem::path& cache) {
  const host::SessionRecord& record = session.record();
  Layers layers = sandbox::FootingOf(volume, cache).workspace;
  const auto prepared = record.prepared.find(agent);
  std::error_code ignored;
  // One that came back from a remote box no longer stands on anything.
  if (std::filesystem::exists(volume.whole(), ignored) && prepared != record.prepared.end()) {
    std::vector<std::string> names;
    if (!prepared->second.roots.empty()) names = prepared->second.roots.front().layers;
    if (prepared->second.snapshot) names.insert(names.begin(), *prepared->second.snapshot);
    for (const std::string& name : names)
      layers.push_back(sandbox::Layer{cache / name}.workspace());
  }
  if (const auto seed = record.seeds.find(agent); seed != record.seeds.end()) {
    layers.insert(layers.begin(), session.folder().seeds() / seed->second);
  }
  return layers;
}

}  // namespace

Result<void> ServeDiff(const Chore::Ref& chore, host::HostedSession& session,
                       const snapshots::Diff& diff) {
  BH_ASSIGN(const core::Place place, session.core()->PlaceOfInstance(diff.agent));
  if (place.instance != diff.agent) {
    return Fail(Code::kInvalid, "each replica of {} has a workspace of its own; name one, as in {}",
                diff.agent, place.instance);
  }
  const host::RunningLife* running = place.living ? session.lives().Find(place.life) : nullptr;
  if (running != nullptr) BH_TRY(running->CheckFilesAreHere());
  const sandbox::Volume volume{session.folder().volumes() / place.volume};
  std::error_code ignored;
  if (place.volume.empty() || !std::filesystem::exists(volume.folder, ignored)) {
    return Fail(Code::kNotFound, "{} has no workspace: it has not run, or that was not kept",
                place.instance);
  }
  const std::filesystem::path cache = chore->facilities().templates.folder();
  Layers before =
      FirstWorkspaceOf(session, std::string(core::AgentOf(place.instance)), volume, cache);
  if (const std::optional<std::string> name = diff.since ? diff.since : session.record().origin) {
    const Result<snapshots::Snapshot> since = snapshots::FindSnapshot(session.folder(), *name);
    if (!since && diff.since) return since.error();
    const sandbox::Volume then{session.folder().snapshots() / *name / "volumes" / place.volume};
    if (std::filesystem::exists(then.folder, ignored)) before = WorkspaceOf(then, cache);
  }
  Aside(
      chore->facilities().loop,
      [before, after = WorkspaceOf(volume, cache), diff] {
        return snapshots::FindChanges(before, after, diff);
      },
      [chore](Result<std::vector<snapshots::Change>> changes) {
        changes ? chore->respond(snapshots::Diff::Answer{std::move(*changes)})
                : chore->respond(changes.error());
      });
  return {};
}

}  // namespace bulkhead::control
