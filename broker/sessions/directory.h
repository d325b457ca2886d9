#pragma once

// The broker's sessions, by name: it loads them from the store, lets one task at a time work on a
// name, and removes a session with all that is its alone.

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/artifacts/service.h"
#include "broker/sessions/hosted_session.h"

namespace bulkhead::sessions {

class Directory {
 public:
  using Session = std::shared_ptr<HostedSession>;
  // A name is the holder's to create, change or remove until this is destroyed.
  using Claim = Semaphore::Permit;

  // `folder` has each session's folder. `make_session` gives a session that is not loaded yet.
  Directory(Loop& loop, Store& store, templates::Templates& templates,
            artifacts::ArtifactService& artifacts, fs::path folder,
            std::function<Session(SessionRecord)> make_session)
      : loop_(loop),
        store_(store),
        templates_(templates),
        artifacts_(artifacts),
        folder_(std::move(folder)),
        make_session_(std::move(make_session)) {}

  // Call Load after each opening of the store, and Unload before each closing.
  Result<void> Load();
  void Unload(const Error& why);
  // Clears away what a crash during `up` left. Call it after the first Load, before any `up`.
  void RemoveUnfinished() const;

  const std::map<std::string, Session, std::less<>>& sessions() const { return sessions_; }
  Result<Session> Find(std::string_view name_or_id) const;
  // Whether the session has not been removed.
  bool Has(const Session& session) const;
  size_t CountRunning() const;

  // `wanted`, or that with the lowest number that makes it unused.
  std::string UnusedName(const std::string& wanted) const;
  // Returns once nobody else has the name, which may be at once.
  Task<Claim> ClaimName(std::string name);
  bool IsClaimed(const std::string& name) const;

  // A record with a number and a folder, for a session that does not exist yet.
  SessionRecord NewRecord(std::string name);
  Session Add(SessionRecord record);
  // Stops a session and deletes it. The removal goes on even if whoever awaits it is cancelled.
  Task<Result<void>> Remove(Session session);
  // Deletes the files and rows of a session that was never added.
  void Discard(const SessionRecord& record);

 private:
  Task<Result<void>> StopAndErase(Session session);
  Task<> EraseUnadded(SessionRecord record);
  Result<std::vector<std::string>> ArtifactRefs() const;

  Loop& loop_;
  Store& store_;
  templates::Templates& templates_;
  artifacts::ArtifactService& artifacts_;
  fs::path folder_;
  std::function<Session(SessionRecord)> make_session_;
  std::map<std::string, Session, std::less<>> sessions_;
  std::map<std::string, Semaphore> claims_;  // By name.
  uint32_t created_ = 0;
  TaskGroup tasks_;
};

}  // namespace bulkhead::sessions
