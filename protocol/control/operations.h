#pragma once

// The one list of what the control socket takes.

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
    Up, Identify, Progress, StartHeld, Down, Remove, Prune, Ps, Pause, Resume, RestartAgent, Logs,
    Events, Graph, Tie, BrokerStatus, Shutdown, Exec, ExecWrite, ExecRead, ExecResize, DialCheck,
    Dial, DialWrite, DialRead, DialClose, ListVolumes, RemoveVolume, external::Invite,
    templates::TemplateBuild, templates::TemplateList, templates::TemplateRemove,
    snapshots::SnapshotTake, snapshots::SnapshotList, snapshots::SnapshotRemove, snapshots::Fork,
    snapshots::SessionExport, snapshots::SessionImport, snapshots::Diff, snapshots::Rehearse,
    snapshots::Cue, snapshots::Backup, snapshots::RestoreBackup>;

}  // namespace bulkhead::control
