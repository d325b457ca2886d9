#pragma once

// Removes each session that has a `linger_ms` once nothing has held it for that long, and each that
// has an owner once that process has ended. This is the broker's job so that the session goes even
// when whoever started it is killed.

#include <functional>
#include <map>
#include <memory>

#include "broker/sessions/directory.h"

namespace bulkhead::control {

class TiedSessions {
 public:
  using Session = sessions::Directory::Session;

  TiedSessions(Loop& loop, sessions::Directory& directory,
               std::function<void(const Session&)> remove)
      : loop_(loop), directory_(directory), remove_(std::move(remove)) {}

  // For a session that is new, or newly loaded. Its first holder is given extra time to come.
  void Adopt(const Session& session);

  // Returns once the session is removed. Its `linger_ms` does not run out while anyone waits here.
  Task<> Hold(Session session);

  // Whether there is a session still to be removed.
  bool any() const;

 private:
  struct TiedSession {
    TiedSession(Loop& loop, const Session& tied) : session(tied), timer(loop) {}

    std::weak_ptr<sessions::HostedSession> session;
    Timer timer;
    size_t holders = 0;
    Fd owner;
    std::optional<Watch> owner_watch;
  };

  Session Present(const TiedSession& entry) const;
  void WatchOwner(TiedSession& entry, const Owner& owner);
  void Arm(TiedSession& entry, Duration delay);
  void Expire(TiedSession& entry);

  Loop& loop_;
  sessions::Directory& directory_;
  std::function<void(const Session&)> remove_;
  std::map<uint64_t, std::shared_ptr<TiedSession>> entries_;  // By the session's number.
};

}  // namespace bulkhead::control
