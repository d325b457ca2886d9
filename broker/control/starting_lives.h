#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "broker/sessions/hosted_session.h"

namespace bulkhead::control {

// Tells when a session's lives have started or failed to. For one that is being killed, as when the
// topology has changed, that is when its instance's next life has.
class StartingLives {
 public:
  explicit StartingLives(sessions::HostedSession& session) {
    if (session.view() == nullptr) return;
    for (const core::InstanceRef& place : session.view()->Lives()) {
      const sessions::RunningLife* running = session.lives().Find(place.life);
      if (running != nullptr && running->is_killed()) {
        replaced_[place.instance] = place.life;
      } else {
        starting_.push_back(place.life);
      }
    }
  }

  bool HaveStarted(sessions::HostedSession& session) {
    if (!replaced_.empty()) NoteSuccessors(session.view()->Lives());
    return replaced_.empty() && std::ranges::all_of(starting_, [&](core::LifeId life) {
             const sessions::RunningLife* running = session.lives().Find(life);
             return running == nullptr || running->is_started();
           });
  }

 private:
  void NoteSuccessors(const std::vector<core::InstanceRef>& lives) {
    const auto replaced = std::exchange(replaced_, {});
    for (const core::InstanceRef& place : lives) {
      const auto old = replaced.find(place.instance);
      if (old == replaced.end()) continue;
      if (old->second == place.life) {
        replaced_.insert(*old);
      } else {
        starting_.push_back(place.life);
      }
    }
  }

  std::map<std::string, core::LifeId> replaced_;  // By instance.
  std::vector<core::LifeId> starting_;
};

}  // namespace bulkhead::control
