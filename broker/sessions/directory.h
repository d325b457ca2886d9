#pragma once

#include <deque>
#include <list>
#include <map>

#include "broker/sessions/hosted_session.h"

namespace bulkhead::sessions {

// The broker's sessions, by name.
class Directory {
 public:
  using Session = std::shared_ptr<HostedSession>;
  // A name is the holder's to create, change or remove until this is dropped.
  using Claim = std::shared_ptr<void>;

  // `on_state` is called when a session starts or stops running.
  Directory(Facilities& facilities, std::function<void()> on_state)
      : facilities_(facilities), on_state_(std::move(on_state)) {}

  // After each opening of the store, and before each closing.
  Result<void> Load();
  void Unload(const Error& why);
  // Clears away what a crash during `up` left. Call it after the first Load, before any `up`.
  void RemoveUnfinished() const;

  const std::map<std::string, Session, std::less<>>& sessions() const { return sessions_; }
  Result<Session> Find(std::string_view name_or_id) const;
  // Whether it has not been removed.
  bool Has(const Session& session) const;
  size_t CountRunning() const;

  // `wanted`, or that with the lowest number that makes it unused.
  std::string UnusedName(const std::string& wanted) const;
  // Runs `task` once nobody else has the name, which may be at once.
  void WithClaim(const std::string& name, std::function<void(Claim)> task);
  bool IsClaimed(const std::string& name) const { return claims_.contains(name); }

  // A record with a number and a folder, for a session that does not exist yet.
  SessionRecord NewRecord(std::string name);
  Session Add(SessionRecord record);
  // Stops it, and deletes all that is its alone.
  void Remove(const Session& session, std::function<void(Result<void>)> done);
  // The same for one that was never added.
  void Discard(const SessionRecord& record);

 private:
  void RunNextClaim(const std::string& name);
  void EraseOnceOpen(const Session& session, int checks_left,
                     std::function<void(Result<void>)> done);
  void Erase(const Session& session, std::function<void(Result<void>)> done);
  Result<std::vector<std::string>> ArtifactRefs() const;

  Facilities& facilities_;
  std::function<void()> on_state_;
  std::map<std::string, Session, std::less<>> sessions_;
  std::map<std::string, std::deque<std::function<void(Claim)>>> claims_;
  std::list<Timer> erase_timers_;
  uint32_t created_ = 0;
  std::shared_ptr<Directory*> self_ = std::make_shared<Directory*>(this);  // For weak references.
};

}  // namespace bulkhead::sessions
