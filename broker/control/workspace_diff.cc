#include "base/format.h"
#include "base/path.h"
#include "broker/control/handlers.h"
#include "broker/sessions/snapshots/changes.h"
#include "broker/sessions/snapshots/snapshot.h"
#include "broker/sessions/volumes.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::control {

Answering<snapshots::Diff> Handle(OperatorCall& call, const snapshots::Diff& diff) {
  sessions::HostedSession& session = *call.session;
  BH_CO_ASSIGN(const core::InstanceRef place, sessions::PlaceOfName(session, diff.agent));
  if (place.instance != core::InstanceOfVolume(diff.agent)) {
    co_return Fail(Code::kInvalid,
                   "each replica of {} has a workspace of its own; name one, as in {}", diff.agent,
                   place.instance);
  }
  if (place.living) BH_CO_TRY(session.lives().table().CheckFilesAreHere(place.life));
  const sandbox::Volume volume{session.folder().volumes() / place.volume};
  std::error_code ignored;
  if (place.volume.empty() || !fs::exists(volume.folder, ignored)) {
    co_return Fail(Code::kNotFound, "{} has no workspace: it has not run, or that was not kept",
                   place.instance);
  }
  const fs::path& cache = session.lives().layers();
  std::vector<fs::path> before = sessions::Workspaces(session).FirstLayers(place.volume);
  if (const std::optional<std::string> name = diff.since ? diff.since : session.record().origin) {
    const Result<snapshots::Snapshot> since = snapshots::FindSnapshot(session.folder(), *name);
    if (!since && diff.since) co_return since.error();
    const sandbox::Volume then{session.folder().snapshots() / *name / "volumes" / place.volume};
    if (fs::exists(then.folder, ignored)) before = sessions::WorkspaceLayers(then, cache);
  }
  const std::vector<fs::path> after = sessions::WorkspaceLayers(volume, cache);
  const auto compare = [&] { return snapshots::FindChanges(before, after, diff); };
  BH_CO_ASSIGN(auto changes, co_await call.broker.loop().Offload(compare));
  co_return snapshots::Diff::Answer{std::move(changes)};
}

}  // namespace bulkhead::control
