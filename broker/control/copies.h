#pragma once

#include "broker/control/chore.h"
#include "broker/snapshots/bundle.h"
#include "broker/snapshots/calls.h"

namespace bulkhead::control {

// `session` is the frame's, loaded. An error is the answer; otherwise the chore's call has been
// answered, or will be.
Result<void> ServeCopyCommand(const Chore::Ref& chore,
                              const Result<host::Directory::Session>& session,
                              snapshots::Command command);

// What exports and backups share.
snapshots::Stores StoresOf(const host::Facilities& facilities);
Result<std::filesystem::path> AbsolutePath(const wire::Bytes& file);
imports::Job UnpackingJob(const Chore& chore, std::filesystem::path into);

}  // namespace bulkhead::control
