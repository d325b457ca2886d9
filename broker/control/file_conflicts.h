#pragma once

#include "broker/control/broker.h"

#include <functional>
#include <string>
#include <vector>

#include "broker/sessions/hosted_session.h"

namespace bulkhead::control {

// Gives `done`, at once or later on the loop, a warning for each of the `files` that both the host
// and an agent have changed: those met since the last call, and those that await an agent's start.
void ReportFileConflicts(Broker& broker, sessions::HostedSession& session,
                         std::function<void(std::vector<std::string>)> done);

}  // namespace bulkhead::control
