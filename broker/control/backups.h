#pragma once

#include "broker/control/chore.h"
#include "protocol/control/backup_calls.h"

namespace bulkhead::control {

// Each answers the chore's call, unless it returns an error.
Result<void> ServeBackup(const Chore::Ref& chore, snapshots::Backup call);
Result<void> ServeRestore(const Chore::Ref& chore, snapshots::RestoreBackup call);

}  // namespace bulkhead::control
