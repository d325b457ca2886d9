#include "broker/sessions/directory.h"

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "broker/sessions/log.h"

namespace bulkhead::sessions {
namespace {

constexpr Duration kStoreCheckEvery{250};
constexpr int kStoreChecks = 12;

Result<void> EraseRows(Store& store, const SessionRecord& record) {
  storage::Batch batch;
  EraseRecord(record, batch);
  return store.Write(batch);
}

Task<> KeepUntilAtRest(Directory::Session session) { co_await session->AwaitRest(); }

}  // namespace

Result<void> Directory::Load() {
  BH_ASSIGN(std::vector<SessionRecord> records, LoadRecords(store_.view()));
  auto earlier = std::exchange(sessions_, {});
  for (SessionRecord& record : records) {
    if (record.copy == CopyStage::kWriting) {
      Discard(record);
      continue;
    }
    const auto known = earlier.find(record.name);
    if (known == earlier.end() || known->second->record().number != record.number) {
      Add(std::move(record));
      continue;
    }
    const Session session = sessions_.insert(earlier.extract(known)).position->second;
    session->Amend(std::move(record), session->topology(), session->secrets());
    session->Load();
  }
  // The store lost the writes that created these sessions, so their creators were never answered.
  for (const auto& [name, session] : earlier) {
    session->Stop("");
    session->Retire(session->failure());
    tasks_.Spawn(KeepUntilAtRest(session));
  }
  return {};
}

void Directory::RemoveUnfinished() const {
  const auto remove = [this](const fs::path& folder) {
    loop_.Offload([folder] { (void)RemoveTree(folder); });
  };
  std::set<std::string> known;
  for (const auto& [name, session] : sessions_) {
    known.insert(session->record().folder);
    for (const std::string& seed : NamesIn(session->folder().seeds())) {
      if (seed.starts_with("draft-")) remove(session->folder().seeds() / seed);
    }
  }
  for (const std::string& name : NamesIn(folder_)) {
    const SessionFolder folder{folder_ / name};
    // A folder with an agent's files stays, since it may be the store that has been lost.
    const bool has_work = !NamesIn(folder.volumes()).empty() || !folder.SnapshotNames().empty();
    if (!known.contains(name) && !has_work) remove(folder.root);
  }
}

void Directory::Unload(const Error& why) {
  for (const auto& [name, session] : sessions_) session->Unload(why);
}

Result<Directory::Session> Directory::Find(std::string_view name_or_id) const {
  const std::string_view name = control::NameIn(name_or_id);
  const auto found = sessions_.find(name);
  if (name != name_or_id) {
    if (found != sessions_.end() && found->second->record().Id() == name_or_id)
      return found->second;
    return Fail(Code::kNotFound, "the session {} was removed{}", Excerpt(name),
                found == sessions_.end() ? "" : ", and another now has its name");
  }
  if (found != sessions_.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(sessions_.size());
  for (const auto& [other, session] : sessions_) names.push_back(other);
  return Fail(Code::kNotFound, "there is no session {}{}; `bulkhead ps` lists them", Excerpt(name),
              DidYouMean(name, names));
}

bool Directory::Has(const Session& session) const {
  const auto found = sessions_.find(session->name());
  return found != sessions_.end() && found->second == session;
}

size_t Directory::CountRunning() const {
  return std::count_if(sessions_.begin(), sessions_.end(),
                       [](const auto& entry) { return entry.second->is_running(); });
}

std::string Directory::UnusedName(const std::string& wanted) const {
  std::string name = wanted;
  for (int number = 2; sessions_.contains(name) || IsClaimed(name); ++number) {
    name = Format("{}-{}", wanted, number);
  }
  return name;
}

Task<Directory::Claim> Directory::ClaimName(std::string name) {
  std::erase_if(claims_, [](const auto& entry) { return entry.second.is_idle(); });
  Semaphore& holders = claims_.try_emplace(std::move(name), 1).first->second;
  co_return co_await holders.Acquire();
}

bool Directory::IsClaimed(const std::string& name) const {
  const auto found = claims_.find(name);
  return found != claims_.end() && !found->second.is_idle();
}

SessionRecord Directory::NewRecord(std::string name) {
  SessionRecord record{.number = uint64_t{store_.epoch()} << 32 | ++created_,
                       .folder = Format("{}-{}", name, RandomHex(4)),
                       .created_at = Now()};
  record.name = std::move(name);
  return record;
}

Directory::Session Directory::Add(SessionRecord record) {
  Session session = make_session_(std::move(record));
  sessions_[session->name()] = session;
  session->Load();
  return session;
}

Task<Result<void>> Directory::Remove(Session session) {
  const Promise<Result<void>> removed = tasks_.Start(StopAndErase(std::move(session)));
  co_return co_await removed;
}

Task<Result<void>> Directory::StopAndErase(Session session) {
  store_.PrepareToErase();
  session->Stop("it is being removed");
  co_await session->AwaitRest();

  // Files go first: on a full disk, they are what makes room to write the rest.
  auto remove_files = [folder = session->folder().root] { return RemoveTree(folder); };
  BH_CO_TRY(co_await loop_.Offload(std::move(remove_files)));
  // A store that a full disk has closed may open again in the room that the files have left.
  for (int checks = 0; store_.failure() && checks < kStoreChecks; ++checks) {
    co_await loop_.Sleep(kStoreCheckEvery);
  }
  if (const std::optional<Error>& failure = store_.failure()) {
    co_return Fail(failure->code, "the files of {} are deleted, but it is still listed: {}",
                   session->name(), failure->message);
  }

  store_.PrepareToErase();
  const Error gone = Fail(Code::kNotFound, "the session {} was removed", session->name());
  (void)session->Change(core::RefuseWaitingCalls{gone});
  BH_CO_TRY(EraseRows(store_, session->record()));
  session->Retire(gone);
  sessions_.erase(session->name());
  BH_CO_TRY(co_await store_.Sync());

  templates_.Trim();
  const auto live_refs = [this] { return ArtifactRefs(); };
  const Result<void> collected = co_await artifacts_.Collect(live_refs);
  if (!collected) LogError(collected.error().message);  // The next removal collects what is left.
  co_return Result<void>();
}

void Directory::Discard(const SessionRecord& record) { tasks_.Spawn(EraseUnadded(record)); }

Task<> Directory::EraseUnadded(SessionRecord record) {
  auto remove_files = [folder = folder_ / record.folder] { (void)RemoveTree(folder); };
  co_await loop_.Offload(std::move(remove_files));
  (void)EraseRows(store_, record);  // If this fails, the next Load discards the session again.
}

Result<std::vector<std::string>> Directory::ArtifactRefs() const {
  std::vector<std::string> all;
  if (store_.failure()) return *store_.failure();
  for (const auto& [name, session] : sessions_) {
    BH_TRY(session->CheckLoaded());
    BH_ASSIGN(const auto artifacts, session->view()->Artifacts());
    for (const auto& [ref, artifact] : artifacts) all.push_back(ref);
  }
  return all;
}

}  // namespace bulkhead::sessions
