#include "broker/sessions/directory.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "broker/sessions/log.h"

namespace bulkhead::sessions {
namespace {

constexpr Duration kStoreCheckEvery{250};
constexpr int kStoreChecks = 12;

}  // namespace

Result<void> Directory::Load() {
  BH_ASSIGN(std::vector<SessionRecord> records, LoadRecords(facilities_.store.view()));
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
  // The store lost the write that created these, so their creators were never answered.
  for (const auto& [name, session] : earlier) {
    session->Stop("");
    session->Until([session = session] { return session->IsAtRest(); });
  }
  return {};
}

void Directory::RemoveUnfinished() const {
  const auto remove = [this](const std::filesystem::path& folder) {
    facilities_.loop.Offload([folder] { (void)sandbox::RemoveTree(folder); }, [] {});
  };
  std::set<std::string> known;
  for (const auto& [name, session] : sessions_) {
    known.insert(session->record().folder);
    for (const std::string& seed : ListFolder(session->folder().seeds())) {
      if (seed.starts_with("draft-")) remove(session->folder().seeds() / seed);
    }
  }
  for (const std::string& name : ListFolder(facilities_.home.sessions())) {
    const SessionFolder folder{facilities_.home.sessions() / name};
    // One with an agent's files stays, since it may be the store that has been lost.
    const bool has_work = !ListFolder(folder.volumes()).empty() || !folder.SnapshotNames().empty();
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

void Directory::WithClaim(const std::string& name, std::function<void(Claim)> task) {
  const bool is_free = !IsClaimed(name);
  claims_[name].push_back(std::move(task));
  if (is_free) RunNextClaim(name);
}

void Directory::RunNextClaim(const std::string& name) {
  auto& waiting = claims_.at(name);
  if (waiting.empty()) {
    claims_.erase(name);
    return;
  }
  const auto task = std::move(waiting.front());
  waiting.pop_front();
  task(Claim(nullptr, [directory = std::weak_ptr(self_), name](void* /*nothing*/) {
    if (const auto self = directory.lock()) (*self)->RunNextClaim(name);
  }));
}

SessionRecord Directory::NewRecord(std::string name) {
  SessionRecord record{.number = uint64_t{facilities_.store.epoch()} << 32 | ++created_,
                       .folder = Format("{}-{}", name, RandomHex(4)),
                       .created_at = Now()};
  record.name = std::move(name);
  return record;
}

Directory::Session Directory::Add(SessionRecord record) {
  Session session = std::make_shared<HostedSession>(facilities_, std::move(record), on_state_);
  sessions_[session->name()] = session;
  session->Load();
  return session;
}

void Directory::Remove(const Session& session, std::function<void(Result<void>)> done) {
  facilities_.store.PrepareToErase();
  session->Stop("it is being removed");
  session->Until([this, session, done = std::move(done)] {
    if (!session->IsAtRest()) return false;
    // Files go first: on a full disk, they are what makes room to write the rest.
    auto removed = std::make_shared<Result<void>>();
    facilities_.loop.Offload(
        [removed, folder = session->folder().root] { *removed = sandbox::RemoveTree(folder); },
        [this, session, done, removed] {
          *removed ? EraseOnceOpen(session, kStoreChecks, done) : done(*removed);
        });
    return true;
  });
}

void Directory::Discard(const SessionRecord& record) {
  facilities_.loop.Offload(
      [folder = facilities_.home.sessions() / record.folder] { (void)sandbox::RemoveTree(folder); },
      [&store = facilities_.store, record] {
        storage::Batch batch;
        EraseRecord(record, batch);
        (void)store.Write(batch);  // Or else after the next opening.
      });
}

// A store that a full disk has closed may open again in the room that the session's files left.
void Directory::EraseOnceOpen(const Session& session, int checks_left,
                              std::function<void(Result<void>)> done) {
  const std::optional<Error>& failure = facilities_.store.failure();
  if (!failure) return Erase(session, std::move(done));
  if (checks_left == 0) {
    return done(Fail(failure->code, "the files of {} are deleted, but it is still listed: {}",
                     session->name(), failure->message));
  }
  const auto timer = erase_timers_.emplace(erase_timers_.end(), facilities_.loop);
  timer->Set(kStoreCheckEvery, [this, timer, session, checks_left, done = std::move(done)] {
    EraseOnceOpen(session, checks_left - 1, done);
    erase_timers_.erase(timer);
  });
}

void Directory::Erase(const Session& session, std::function<void(Result<void>)> done) {
  facilities_.store.PrepareToErase();
  const Error gone = Fail(Code::kNotFound, "the session {} was removed", session->name());
  if (core::Session* core = session->core()) core->RefuseWaiting(gone, Now());
  session->Commit();
  storage::Batch batch;
  EraseRecord(session->record(), batch);
  if (const Result<void> written = facilities_.store.Write(batch); !written) return done(written);
  session->Retire(gone);
  sessions_.erase(session->name());
  facilities_.store.AfterSync([this, done = std::move(done)](const Result<void>& synced) {
    if (!synced) return done(synced);
    facilities_.templates.Trim();
    facilities_.artifacts.Collect([this] { return ArtifactRefs(); },
                                  [done](const Result<void>& collected) {
                                    // The next removal collects what this one could not.
                                    if (!collected) LogError(collected.error().message);
                                    done({});
                                  });
  });
}

Result<std::vector<std::string>> Directory::ArtifactRefs() const {
  std::vector<std::string> all;
  if (facilities_.store.failure()) return *facilities_.store.failure();
  for (const auto& [name, session] : sessions_) {
    if (session->core() == nullptr) return session->failure();
    BH_ASSIGN(const std::vector<std::string> refs, session->core()->ArtifactRefs());
    all.insert(all.end(), refs.begin(), refs.end());
  }
  return all;
}

}  // namespace bulkhead::sessions
