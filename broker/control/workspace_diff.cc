#include "broker/control/workspace_diff.h"

#include "base/format.h"
#include "broker/sessions/snapshots/changes.h"
#include "broker/sessions/snapshots/snapshot.h"
#include "broker/sessions/volumes.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::control {

Result<void> ServeDiff(const BackgroundTask::Ref& chore, sessions::HostedSession& session,
                       const snapshots::Diff& diff) {
  BH_ASSIGN(const core::InstanceRef place, sessions::PlaceOfName(session, diff.agent));
  if (place.instance != core::InstanceOfVolume(diff.agent)) {
    return Fail(Code::kInvalid, "each replica of {} has a workspace of its own; name one, as in {}",
                diff.agent, place.instance);
  }
  const sessions::RunningLife* running = place.living ? session.lives().Find(place.life) : nullptr;
  if (running != nullptr) BH_TRY(running->CheckFilesAreHere());
  const sandbox::Volume volume{session.folder().volumes() / place.volume};
  std::error_code ignored;
  if (place.volume.empty() || !std::filesystem::exists(volume.folder, ignored)) {
    return Fail(Code::kNotFound, "{} has no workspace: it has not run, or that was not kept",
                place.instance);
  }
  const std::filesystem::path& cache = session.lives().layers();
  std::vector<std::filesystem::path> before =
      sessions::Workspaces(session).FirstLayers(place.volume);
  if (const std::optional<std::string> name = diff.since ? diff.since : session.record().origin) {
    const Result<snapshots::Snapshot> since = snapshots::FindSnapshot(session.folder(), *name);
    if (!since && diff.since) return since.error();
    const sandbox::Volume then{session.folder().snapshots() / *name / "volumes" / place.volume};
    if (std::filesystem::exists(then.folder, ignored))
      before = sessions::WorkspaceLayers(then, cache);
  }
  Aside(
      chore->broker.loop(),
      [before, after = sessions::WorkspaceLayers(volume, cache), diff] {
        return snapshots::FindChanges(before, after, diff);
      },
      [chore](Result<std::vector<snapshots::FileChange>> changes) {
        changes ? chore->respond(snapshots::Diff::Answer{std::move(*changes)})
                : chore->respond(changes.error());
      });
  return {};
}

}  // namespace bulkhead::control
