#pragma once

// The one list of what the control socket takes. It joins the lists that end the headers of calls.

#include <tuple>

#include "protocol/artifacts/calls.h"
#include "protocol/control/backup_calls.h"
#include "protocol/control/calls.h"
#include "protocol/control/core_calls.h"
#include "protocol/control/external_calls.h"
#include "protocol/control/sandbox_calls.h"
#include "protocol/control/snapshot_calls.h"
#include "protocol/control/template_calls.h"
#include "protocol/control/volume_calls.h"
#include "protocol/wire/calls.h"

namespace bulkhead::control {

using OperatorCalls = std::tuple<
    // An agent's operations, done as the operator of the frame's session.
    wire::AgentCall, wire::ArtifactCall,
    // Those that the session's core answers by itself.
    CoreCall,
    // Each of the rest has a Handle in broker/control/handlers.h.
    SessionCalls, SandboxCalls, VolumeCalls, external::Invite, templates::TemplateCalls,
    snapshots::SnapshotCalls, snapshots::BackupCalls>;

}  // namespace bulkhead::control
