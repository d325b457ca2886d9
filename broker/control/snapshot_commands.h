#pragma once

#include "broker/control/background_task.h"
#include "broker/sessions/snapshots/bundle.h"
#include "protocol/control/snapshot_calls.h"

namespace bulkhead::control {

// `session` is the frame's, loaded. An error is the answer; otherwise the chore's call has been
// answered, or will be.
Result<void> ServeCopyCommand(const BackgroundTask::Ref& chore,
                              const Result<sessions::Directory::Session>& session,
                              snapshots::SnapshotCommand command);

// What exports and backups share.
snapshots::Stores StoresOf(Broker& broker);
Result<std::filesystem::path> AbsolutePath(const wire::Bytes& file);
imports::ImportJob UnpackingJob(const BackgroundTask& chore, std::filesystem::path into);

}  // namespace bulkhead::control
