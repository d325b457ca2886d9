#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/control/handlers.h"
#include "broker/control/session_draft.h"
#include "broker/sessions/snapshots/backup.h"
#include "topologies/model.h"

namespace bulkhead::control {
namespace {

using SessionDrafts =
    std::map<std::string, std::unique_ptr<SessionDraft>>;  // By name in the backup.

// Gives a warning if the home has a token of its own, which stays.
Result<std::optional<std::string>> RestoreWebToken(const std::string& token, const fs::path& file) {
  const Result<std::string> present = ReadFile(file, kKiB);
  if (present && *present == token) return std::nullopt;
  const bool is_taken = access(file.c_str(), F_OK) == 0;
  const fs::path to = is_taken ? Format("{}.{}", file.native(), RandomHex(4)) : file.native();
  BH_TRY(ReplaceFile(to, token, /*sync=*/true));
  if (!is_taken) return std::nullopt;
  return Format(
      "this home keeps its own web token; the backup's, which its tokens and links need, is for "
      "`bulkhead web --token-file {}`",
      to.native());
}

Result<std::set<std::string>> ChooseSessions(const snapshots::RestoreBackup& restore,
                                             const std::vector<std::string>& present) {
  for (const std::string& name : restore.sessions) {
    if (std::ranges::count(present, name) > 0) continue;
    return Fail(Code::kNotFound, "the backup has no session {}; it has: {}", Excerpt(name),
                Join(present));
  }
  const std::vector<std::string>& chosen = restore.sessions.empty() ? present : restore.sessions;
  if (restore.name && chosen.size() != 1) {
    return Fail(Code::kInvalid, "--name is for one session; name one of: {}", Join(present));
  }
  return std::set<std::string>(chosen.begin(), chosen.end());
}

Result<void> CheckNamesAreFree(sessions::Directory& directory, const std::set<std::string>& names) {
  std::vector<std::string> taken;
  std::vector<std::string> others;
  for (const std::string& name : names) {
    (directory.Find(name) || directory.IsClaimed(name) ? taken : others).push_back(name);
  }
  if (taken.empty()) return {};
  return Fail(
      Code::kConflict,
      "nothing was restored, because this home already has: {}. `bulkhead restore FILE {} --name "
      "NEW` restores one beside it{}",
      Join(taken), taken.front(),
      others.empty() ? "" : Format(", and `bulkhead restore FILE {}` the rest", Join(others, " ")));
}

Task<Result<void>> FillFromBackup(const OperatorCall& call, SessionDraft& draft,
                                  snapshots::BackedUpSession source) {
  const SessionDraft::WriteFiles write_files = [&](const snapshots::SnapshotInfo& info,
                                                   const topologies::Topology& /*topology*/) {
    sessions::SessionRecord& record = draft.record();
    // A token of the web's names its session's time of creation.
    if (record.name == info.record.name) record.created_at = info.record.created_at;
    if (std::ranges::count(source.folder.SnapshotNames(), info.record.origin) > 0) {
      record.origin = info.record.origin;
    }
    return snapshots::MoveIntoPlace(source, draft.folder(), call.stop_token());
  };
  const snapshots::Snapshot snapshot = source.cut();
  co_return co_await draft.Fill(snapshot, write_files);
}

// No session appears until all are written.
Answering<snapshots::RestoreBackup> RestoreAll(const OperatorCall& call, const Fd& file,
                                               const SessionDrafts& drafts,
                                               const std::optional<wire::Bytes>& web_token) {
  Broker& broker = call.broker;
  // These two keep artifacts and layers from being collected until the sessions do.
  snapshots::SnapshotNeeds needs;
  templates::Cache::Hold layers;
  if (!drafts.empty()) {
    imports::ImportJob job = drafts.begin()->second->UnpackingJob();
    job.max_size = UINT64_MAX / 2;  // Holes count too, and only the disk bounds what was backed up.
    std::vector<std::string> names;
    names.reserve(drafts.size());
    for (const auto& [name, draft] : drafts) names.push_back(name);
    auto unpack = [&, stores = broker.snapshot_stores()] {
      return snapshots::UnpackBackup(file, names, stores, job);
    };
    BH_CO_ASSIGN(needs, co_await broker.loop().Offload(std::move(unpack)));
    BH_CO_ASSIGN(layers, broker.templates().Adopt(needs.layers));
    for (const std::string& name : names) {
      BH_CO_TRY(co_await FillFromBackup(call, *drafts.at(name),
                                        snapshots::BackedUpSession::In(job.into, name)));
    }
    const auto remove_unpacked = [&] { return RemoveTree(job.into); };
    BH_CO_TRY(co_await broker.loop().Offload(remove_unpacked));
  }

  snapshots::RestoreBackup::Answer answer;
  if (web_token) {
    const auto restore_token = [&] {
      return RestoreWebToken(web_token->data, broker.home().web_token());
    };
    BH_CO_ASSIGN(const auto warning, co_await broker.loop().Offload(restore_token));
    if (warning) answer.warnings.push_back(*warning);
  }
  for (const auto& [name, draft] : drafts) {
    BH_CO_ASSIGN(const sessions::Directory::Session session, draft->Open());
    answer.sessions.push_back(session->name());
    if (session->secrets().empty() && !topologies::SecretsNeeded(*session->topology()).empty()) {
      answer.warnings.push_back(Format(
          "{0} needs its secrets again: bulkhead up --name {0} --secrets FILE", session->name()));
    }
  }
  co_return answer;
}

}  // namespace

Answering<snapshots::RestoreBackup> Handle(OperatorCall& call,
                                           const snapshots::RestoreBackup& restore) {
  BH_CO_ASSIGN(const fs::path path, AbsolutePath(restore.file));
  const auto refusal = [&](const Error& why) {
    return Fail(why.code, "cannot restore {}: {}", path.native(), why.message);
  };
  BH_CO_ASSIGN(const Fd file, Open(path, O_RDONLY | O_NONBLOCK));
  Result<snapshots::BackupIndex> index = snapshots::ReadBackupIndex(file);
  if (!index) co_return refusal(index.error());
  BH_CO_ASSIGN(const std::set<std::string> names, ChooseSessions(restore, index->sessions));
  if (!restore.sessions.empty() || restore.name) index->web_token.reset();

  // A resent call is answered with the sessions that it made the first time.
  Result<snapshots::RestoreBackup::Answer> answer = snapshots::RestoreBackup::Answer();
  for (const auto& made : SessionsMadeBy(call)) answer->sessions.push_back(made->name());
  if (names.empty() || answer->sessions.size() != names.size()) {
    if (!restore.name) BH_CO_TRY(CheckNamesAreFree(call.broker.directory(), names));
    SessionDrafts drafts;
    for (const std::string& name : names) {
      BH_CO_ASSIGN(drafts[name],
                   co_await SessionDraft::Begin(call, restore.name.value_or(name), name));
    }
    answer = co_await RestoreAll(call, file, drafts, index->web_token);
    if (!answer) co_return refusal(answer.error());
  }
  BH_CO_TRY(co_await call.broker.store().Sync());
  co_return answer;
}

}  // namespace bulkhead::control
