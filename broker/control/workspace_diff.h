#pragma once

#include "broker/control/background_task.h"
#include "protocol/control/snapshot_calls.h"

namespace bulkhead::control {

Result<void> ServeDiff(const BackgroundTask::Ref& chore, sessions::HostedSession& session,
                       const snapshots::Diff& diff);

}  // namespace bulkhead::control
