#pragma once

// Reading a session's output and journal a page at a time, and waiting for more.

#include "broker/control/responder.h"
#include "broker/sessions/hosted_session.h"
#include "protocol/control/calls.h"

namespace bulkhead::control {

Result<void> ServeLogs(sessions::HostedSession& session, const Logs& logs,
                       const Responder& respond);
void ServeEvents(sessions::HostedSession& session, const Events& events, const Responder& respond);

}  // namespace bulkhead::control
