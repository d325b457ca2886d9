#pragma once

#include "broker/control/background_task.h"
#include "broker/sessions/snapshots/snapshot.h"

namespace bulkhead::control {

// A snapshot that is removed when its last owner lets go of it, unless it has been renamed.
using DraftSnapshot = std::shared_ptr<const snapshots::Snapshot>;

// What to do when an agent runs in a remote box, and so has its latest files there.
enum class RemoteFiles { kRefuse, kAsLastFetched };

// Takes one cut of a session whose name `chore` has claimed. It is on disk when `done` is called.
void TakeSnapshot(const BackgroundTask::Ref& chore, const sessions::Directory::Session& session,
                  RemoteFiles boxes, std::function<void(Result<DraftSnapshot>)> done);

}  // namespace bulkhead::control
