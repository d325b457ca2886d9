#pragma once

#include "broker/control/responder.h"
#include "broker/sessions/hosted_session.h"
#include "protocol/control/core_calls.h"
#include "protocol/control/external_calls.h"

namespace bulkhead::control {

using GuardCommand = std::variant<Approvals, Approve, Reject, Budget, external::Invite>;

// For a session that is loaded. An error is the answer; otherwise `respond` has been called, or
// will be.
Result<void> ServeGuardCommand(sessions::HostedSession& session, const GuardCommand& command,
                               const Responder& respond);

}  // namespace bulkhead::control
