#include <unistd.h>

#include <set>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/control/handlers.h"
#include "broker/control/take_snapshot.h"
#include "broker/sessions/snapshots/backup.h"
#include "protocol/wire/codec.h"

namespace bulkhead::control {
namespace {

using sessions::Directory;

Result<std::vector<Directory::Session>> SessionsToBackUp(const Directory& directory,
                                                         const std::vector<std::string>& exclude) {
  std::set<std::string> excluded;
  for (const std::string& name : exclude) {
    BH_ASSIGN(const Directory::Session session, directory.Find(name));
    excluded.insert(session->name());
  }
  std::vector<Directory::Session> chosen;
  for (const auto& [name, session] : directory.sessions()) {
    // A replay's session is a scratch copy, which goes with its command.
    if (!session->record().rehearsal && !excluded.contains(name)) chosen.push_back(session);
  }
  return chosen;
}

void WarnOfRemoteFiles(sessions::HostedSession& session, std::vector<std::string>& warnings) {
  for (const core::InstanceRef& place : session.view()->Lives()) {
    if (session.lives().table().CheckFilesAreHere(place.life) || session.IsFresh(place.instance)) {
      continue;
    }
    warnings.push_back(
        Format("{0}: {1} runs in a remote box, so the backup has its files as they were when "
               "that box started; `bulkhead down {0}` brings the newer ones here",
               session.name(), place.instance));
  }
}

Task<Result<void>> AddToBackup(const OperatorCall& call, sessions::HostedSession& session,
                               bool with_secrets, snapshots::Packer& packer,
                               snapshots::Backup::Answer& answer) {
  BH_CO_TRY(session.CheckLoaded());
  WarnOfRemoteFiles(session, answer.warnings);
  SnapshotDraft draft(call, session);
  BH_CO_ASSIGN(const snapshots::Snapshot now,
               co_await draft.Take(SnapshotDraft::RemoteFiles::kAsLastFetched));
  answer.sessions.push_back(session.name());
  auto pack = [&, name = session.name(), folder = session.folder(),
               stores = call.broker.snapshot_stores()] {
    return snapshots::PackSession(packer, name, folder, now, stores, with_secrets);
  };
  co_return co_await call.broker.loop().Offload(std::move(pack));
}

}  // namespace

Answering<snapshots::Backup> Handle(OperatorCall& call, const snapshots::Backup& backup) {
  Directory& directory = call.broker.directory();
  const bool with_secrets = backup.with_secrets.value_or(false);
  BH_CO_ASSIGN(const fs::path file, AbsolutePath(backup.file));
  BH_CO_ASSIGN(const std::vector<Directory::Session> chosen,
               SessionsToBackUp(directory, backup.exclude));
  const auto create = [&] {
    return snapshots::Packer::Create(file, snapshots::Packer::Tar::kPax, {}, call.stop_token());
  };
  BH_CO_ASSIGN(const auto packer, co_await call.broker.loop().Offload(create));

  snapshots::Backup::Answer answer;
  std::vector<std::string> lacking_secrets;
  for (const Directory::Session& session : chosen) {
    // The claim also keeps the session's snapshots, artifacts and layers from being removed.
    const Directory::Claim claim = co_await directory.ClaimName(session->name());
    if (!directory.Has(session)) continue;
    if (!with_secrets && !session->secrets().empty()) lacking_secrets.push_back(session->name());
    const Result<void> added = co_await AddToBackup(call, *session, with_secrets, *packer, answer);
    if (added) continue;
    co_return Fail(added.error().code,
                   "no backup was written, because of the session {0}: {1}; `--exclude {0}` "
                   "leaves it out",
                   session->name(), added.error().message);
  }
  if (!lacking_secrets.empty()) {
    answer.warnings.push_back(
        Format("the secrets of {} are left out; --with-secrets adds them", Join(lacking_secrets)));
  }

  auto finish = [&, token = call.broker.home().web_token()]() -> Result<uint64_t> {
    snapshots::BackupIndex index{answer.sessions};
    if (access(token.c_str(), F_OK) == 0) {
      BH_ASSIGN(index.web_token.emplace().data, ReadFile(token, kKiB));
    }
    return packer->Finish({}, wire::Encode(index));
  };
  BH_CO_ASSIGN(answer.size, co_await call.broker.loop().Offload(std::move(finish)));
  co_return answer;
}

}  // namespace bulkhead::control
