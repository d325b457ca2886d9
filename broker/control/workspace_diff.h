#pragma once

#include "broker/control/chore.h"
#include "broker/snapshots/calls.h"

namespace bulkhead::control {

Result<void> ServeDiff(const Chore::Ref& chore, host::HostedSession& session,
                       const snapshots::Diff& diff);

}  // namespace bulkhead::control
