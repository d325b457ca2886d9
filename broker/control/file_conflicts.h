#pragma once

// The warnings of `up` about `files` that both the host and an agent have changed.

#include <string>
#include <vector>

#include "broker/sessions/hosted_session.h"

namespace bulkhead::control {

// Gives the conflicts met since the last call, and those that await an agent's start. The session
// must be loaded.
Task<std::vector<std::string>> FindFileConflicts(Loop& loop, sessions::HostedSession& session);

}  // namespace bulkhead::control
