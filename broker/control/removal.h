#pragma once

// `rm`, `prune` and every other clean-up of sessions. The rule for unsaved work is here alone.

#include <functional>

#include "broker/control/broker.h"

namespace bulkhead::control {

// Stops a session, even one that is still starting, and then deletes or keeps it as `remove` says.
void RemoveSession(Broker& broker, const sessions::Directory::Session& session,
                   const Remove& remove, std::function<void(const Result<Remove::Answer>&)> done);

void PruneSessions(Broker& broker, const Prune& prune,
                   std::function<void(const Result<Prune::Answer>&)> done);

}  // namespace bulkhead::control
