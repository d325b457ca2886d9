#pragma once

// Reading a session's output and journal a page at a time, and waiting for more.

#include "broker/control/calls.h"
#include "broker/control/responder.h"
#include "broker/host/hosted_session.h"

namespace bulkhead::control {

Result<void> ServeLogs(host::HostedSession& session, const Logs& logs, const Responder& respond);
void ServeEvents(host::HostedSession& session, const Events& events, const Responder& respond);

}  // namespace bulkhead::control
