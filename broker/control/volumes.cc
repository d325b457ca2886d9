#include "broker/sessions/volumes.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "broker/control/handlers.h"
#include "broker/sandboxes/volumes/disk_usage.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::control {
namespace {

// The folders that hold what is listed as one volume.
std::vector<fs::path> FoldersOf(const sessions::SessionFolder& session,
                                const core::InstanceRef& place) {
  const sandbox::Volume volume{session.volumes() / place.volume};
  if (!place.root) return {volume.folder};
  return {volume.root(*place.root), volume.base().root(*place.root)};
}

}  // namespace

Answering<ListVolumes> Handle(OperatorCall& call, const ListVolumes& /*list*/) {
  const sessions::Directory::Session& session = call.session;
  std::set<std::string> remote;
  for (const core::InstanceRef& place : session->view()->Lives()) {
    if (!session->lives().table().CheckFilesAreHere(place.life)) remote.insert(place.volume);
  }
  auto measure = [volumes = sessions::ListVolumes(*session),
                  workspaces = sessions::Workspaces(*session), folder = session->folder(), remote] {
    ListVolumes::Answer answer;
    for (const auto& [listed, place] : volumes) {
      VolumeInfo& info = answer.volumes.emplace_back(listed);
      if (remote.contains(place.volume) && !place.root) {
        info.unsaved = "unknown while its files are in a box";
        continue;
      }
      for (const fs::path& part : FoldersOf(folder, place)) {
        const Result<uint64_t> size =
            cgroups::MeasureVolume(part, {}, cgroups::ClosedFolders::kSkip);
        if (size) info.size = info.size.value_or(0) + *size;
      }
      if (!place.root) info.unsaved = workspaces.UnsavedWork(place.volume, sessions::kTimeToReport);
    }
    return answer;
  };
  co_return co_await call.broker.loop().Offload(std::move(measure));
}

Answering<RemoveVolume> Handle(OperatorCall& call, const RemoveVolume& remove) {
  const sessions::Directory::Session& session = call.session;
  const std::string& name = remove.name;
  // The claim keeps a snapshot from being taken meanwhile.
  const sessions::Directory::Claim claim =
      co_await call.broker.directory().ClaimName(session->name());
  BH_CO_TRY(session->CheckLoaded());
  BH_CO_ASSIGN(const sessions::ListedVolume volume, sessions::FindVolume(*session, name));
  if (session->lives().table().IsMounted(volume.place.volume, volume.place.root)) {
    co_return Fail(Code::kConflict, "a sandbox is using {}; `bulkhead down {}` frees it", name,
                   session->name());
  }
  std::vector<fs::path> moved;
  for (const fs::path& part : FoldersOf(session->folder(), volume.place)) {
    const Result<std::string> aside =
        sessions::SetAside(session->folder(), part, volume.place.volume);
    if (!aside && aside.error().code != Code::kNotFound) co_return aside.error();
    if (aside) moved.push_back(session->folder().volumes() / *aside);
  }
  if (!volume.place.root) (void)session->Change(core::ForgetVolume{volume.place.volume});
  auto remove_files = [moved, is_whole = !volume.place.root,
                       workspaces =
                           sessions::Workspaces(*session)]() -> Result<RemoveVolume::Answer> {
    RemoveVolume::Answer answer;
    for (const fs::path& part : moved) {
      if (is_whole)
        answer.unsaved = workspaces.UnsavedWork(part.filename(), sessions::kTimeToReport);
      BH_TRY(RemoveTree(part));
    }
    return answer;
  };
  const Result<RemoveVolume::Answer> removed =
      co_await call.broker.loop().Offload(std::move(remove_files));
  call.broker.templates().Trim();
  BH_CO_TRY(co_await call.broker.store().Sync());
  co_return removed;
}

}  // namespace bulkhead::control
