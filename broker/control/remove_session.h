#pragma once

// `rm`, `prune` and every other clean-up of sessions. The rule for unsaved work is here alone.

#include "broker/control/broker.h"

namespace bulkhead::control {

// Stops a session, even one that is still starting, and deletes it. With `keep_unsaved`, a session
// that has unsaved work is only stopped.
Task<Result<Remove::Answer>> RemoveSession(Broker& broker, sessions::Directory::Session session,
                                           bool keep_unsaved);

}  // namespace bulkhead::control
