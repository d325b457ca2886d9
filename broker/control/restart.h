#pragma once

#include "broker/control/responder.h"
#include "broker/sessions/directory.h"

namespace bulkhead::control {

// For a session that is loaded. An error is the answer; otherwise `respond` is called once the new
// lives have started, or failed to.
Result<void> RestartAgent(sessions::Directory& directory,
                          const sessions::Directory::Session& session, const Restart& restart,
                          const Responder& respond);

}  // namespace bulkhead::control
