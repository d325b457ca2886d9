#pragma once

// Creating, changing and resuming sessions.

#include "broker/control/broker.h"
#include "broker/control/pending_work.h"

namespace bulkhead::control {

// `caller` tells a repeat of the call from a new one, if it is not empty.
Result<void> BringUp(Broker& broker, Up up, std::string caller, const Responder& respond,
                     std::shared_ptr<PendingWork> errands);

void StartHeld(Broker& broker, const sessions::Directory::Session& session,
               const std::optional<std::string>& client, const Responder& respond);

}  // namespace bulkhead::control
