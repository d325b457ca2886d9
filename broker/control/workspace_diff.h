#pragma once

#include "broker/control/chore.h"
#include "protocol/control/snapshot_calls.h"

namespace bulkhead::control {

Result<void> ServeDiff(const Chore::Ref& chore, sessions::HostedSession& session,
                       const snapshots::Diff& diff);

}  // namespace bulkhead::control
