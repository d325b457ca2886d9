#pragma once

// What several commands do with the session that a channel is set to.

#include <string>

#include "agentlink/channel/channel.h"
#include "base/cli/command.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {

Result<control::SessionInfo> LookUpSession(agentlink::Channel& channel);

// For a session that has been seen to exist. If it no longer does, as when the call was resent
// after a crash, that is success.
Result<void> RemoveKnownSession(agentlink::Channel& channel);

// The argument FILE, for the broker, which has another working folder.
Result<wire::Bytes> AbsoluteFile(const Arguments& arguments);

// The commands that look at, resume and remove a stopped session, one a line.
std::string WhatNext(const std::string& session);

// The line that says what was deleted with a session or a volume.
std::string WhatWent(const std::string& owner, const std::string& unsaved);

}  // namespace bulkhead::cli
