#include "broker/control/volumes.h"

#include "base/format.h"
#include "base/text.h"
#include "broker/control/background_task.h"
#include "broker/sandboxes/volumes/disk_usage.h"
#include "broker/sessions/volumes.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::control {
namespace {

// The folders that hold what is listed as one volume.
std::vector<std::filesystem::path> FoldersOf(const sessions::SessionFolder& session,
                                             const core::InstanceRef& place) {
  const sandbox::Volume volume{session.volumes() / place.volume};
  if (!place.root) return {volume.folder};
  return {volume.root(*place.root), volume.base().root(*place.root)};
}

void ServeVolumes(Broker& broker, const sessions::Directory::Session& session,
                  const ListVolumes& /*list*/, const Responder& respond) {
  std::set<std::string> remote;
  for (const core::InstanceRef& place : session->view()->Lives()) {
    const sessions::RunningLife* running = session->lives().Find(place.life);
    if (running != nullptr && !running->CheckFilesAreHere()) remote.insert(place.volume);
  }
  Aside(
      broker.loop(),
      [volumes = sessions::ListVolumes(*session), workspaces = sessions::Workspaces(*session),
       folder = session->folder(), remote] {
        ListVolumes::Answer answer;
        for (const auto& [listed, place] : volumes) {
          VolumeInfo& info = answer.volumes.emplace_back(listed);
          if (remote.contains(place.volume) && !place.root) {
            info.unsaved = "unknown while its files are in a box";
            continue;
          }
          for (const std::filesystem::path& part : FoldersOf(folder, place)) {
            const Result<uint64_t> size =
                cgroups::MeasureVolume(part, {}, cgroups::ClosedFolders::kSkip);
            if (size) info.size = info.size.value_or(0) + *size;
          }
          if (!place.root)
            info.unsaved = workspaces.UnsavedWork(place.volume, sessions::kTimeToReport);
        }
        return answer;
      },
      respond);
}

Result<void> RemoveClaimedVolume(Broker& broker, const sessions::Directory::Session& session,
                                 const std::string& name,
                                 const sessions::Directory::SharedClaim& claim,
                                 const Responder& respond) {
  if (session->view() == nullptr) return session->failure();
  BH_ASSIGN(const sessions::ListedVolume volume, sessions::FindVolume(*session, name));
  if (session->lives().IsMounted(volume.place.volume, volume.place.root)) {
    return Fail(Code::kConflict, "a sandbox is using {}; `bulkhead down {}` frees it", name,
                session->name());
  }
  std::vector<std::filesystem::path> moved;
  for (const std::filesystem::path& part : FoldersOf(session->folder(), volume.place)) {
    const Result<std::string> aside =
        sessions::SetAside(session->folder(), part, volume.place.volume);
    if (!aside && aside.error().code != Code::kNotFound) return aside.error();
    if (aside) moved.push_back(session->folder().volumes() / *aside);
  }
  if (!volume.place.root) (void)session->Change(core::ForgetVolume{volume.place.volume});
  Aside(
      broker.loop(),
      [moved, is_whole = !volume.place.root,
       workspaces = sessions::Workspaces(*session)]() -> Result<RemoveVolume::Answer> {
        RemoveVolume::Answer answer;
        for (const std::filesystem::path& part : moved) {
          if (is_whole)
            answer.unsaved = workspaces.UnsavedWork(part.filename(), sessions::kTimeToReport);
          BH_TRY(sandbox::RemoveTree(part));
        }
        return answer;
      },
      [&broker, claim, respond](const Result<RemoveVolume::Answer>& removed) {
        broker.templates().Trim();
        respond.AfterSync(removed);
      });
  return {};
}

void ServeVolumes(Broker& broker, const sessions::Directory::Session& session,
                  const RemoveVolume& remove, const Responder& respond) {
  // The claim keeps a snapshot from being taken meanwhile.
  broker.directory().WithClaim(
      session->name(), [=, &broker](const sessions::Directory::SharedClaim& claim) {
        const Result<void> begun =
            RemoveClaimedVolume(broker, session, remove.name, claim, respond);
        if (!begun) respond(begun.error());
      });
}

}  // namespace

void ServeVolumeCommand(Broker& broker, const sessions::Directory::Session& session,
                        const VolumeCommand& command, const Responder& respond) {
  std::visit([&](const auto& call) { ServeVolumes(broker, session, call, respond); }, command);
}

}  // namespace bulkhead::control
