#pragma once

// Creating, changing and resuming sessions.

#include "broker/control/broker.h"
#include "broker/control/responder.h"

namespace bulkhead::control {

// `caller` tells a repeat of the call from a new one, if it is not empty. `on_held` is given the
// session when it is left for StartHeld.
Result<void> BringUp(Broker& broker, Up up, std::string caller, const Responder& respond,
                     std::function<void(const host::Directory::Session&)> on_held);

void StartHeld(Broker& broker, const host::Directory::Session& session, const Responder& respond);

}  // namespace bulkhead::control
