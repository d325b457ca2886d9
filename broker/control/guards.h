#pragma once

#include "broker/control/guard_calls.h"
#include "broker/control/responder.h"
#include "broker/host/hosted_session.h"

namespace bulkhead::control {

// For a session that is loaded. An error is the answer; otherwise `respond` has been called, or
// will be.
Result<void> ServeGuardCommand(host::HostedSession& session, const GuardCommand& command,
                               const Responder& respond);

}  // namespace bulkhead::control
