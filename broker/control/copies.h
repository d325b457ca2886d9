#pragma once

#include "broker/control/chore.h"
#include "broker/snapshots/calls.h"

namespace bulkhead::control {

// `session` is the frame's, loaded. An error is the answer; otherwise the chore's call has been
// answered, or will be.
Result<void> ServeCopyCommand(const Chore::Ref& chore,
                              const Result<host::Directory::Session>& session,
                              snapshots::Command command);

}  // namespace bulkhead::control
