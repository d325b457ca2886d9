#pragma once

#include "broker/control/background_task.h"
#include "protocol/control/backup_calls.h"

namespace bulkhead::control {

// Each answers the chore's call, unless it returns an error.
Result<void> ServeBackup(const BackgroundTask::Ref& chore, snapshots::Backup call);
Result<void> ServeRestore(const BackgroundTask::Ref& chore, snapshots::RestoreBackup call);

}  // namespace bulkhead::control
