#pragma once

// The handlers of the operator's calls, by the file that has them. control_connection.cc decodes a
// call, finds its session, runs its handler and sends what that returns.
//
// A handler runs to its end even if its caller disconnects, so work that it offloads may borrow its
// locals. The exceptions are those in kEndsWithConnection.

#include <variant>

#include "broker/control/operator_call.h"
#include "protocol/control/operations.h"
#include "protocol/wire/dispatch.h"

namespace bulkhead::control {

template <class Op>
using Answering = Task<Result<typename Op::Answer>>;

// start_session.cc
Answering<Up> Handle(OperatorCall& call, Up& up);
Answering<StartHeld> Handle(OperatorCall& call, const StartHeld& start);

// stop_and_restart.cc
Answering<Down> Handle(OperatorCall& call, const Down& down);
Task<Result<void>> Handle(OperatorCall& call, const Pause& pause);
Task<Result<void>> Handle(OperatorCall& call, const Resume& resume);
Task<Result<void>> Handle(OperatorCall& call, const RestartAgent& restart);
Task<Result<void>> Handle(OperatorCall& call, const Shutdown& shutdown);

// remove_session.cc
Answering<Remove> Handle(OperatorCall& call, const Remove& remove);
Answering<Prune> Handle(OperatorCall& call, const Prune& prune);

// tied_sessions.cc
Task<Result<void>> Handle(OperatorCall& call, const Tie& tie);

// status.cc
Result<BrokerStatus::Answer> Handle(OperatorCall& call, const BrokerStatus& status);
Result<Identify::Answer> Handle(OperatorCall& call, const Identify& identify);
Answering<Ps> Handle(OperatorCall& call, const Ps& ps);
Result<Graph::Answer> Handle(OperatorCall& call, const Graph& graph);
Answering<Progress> Handle(OperatorCall& call, const Progress& progress);

// logs_and_events.cc
Answering<Logs> Handle(OperatorCall& call, const Logs& logs);
Answering<Events> Handle(OperatorCall& call, const Events& events);

// exec.cc
Answering<Exec> Handle(OperatorCall& call, const Exec& exec);
Task<Result<void>> Handle(OperatorCall& call, ExecWrite& write);
Answering<ExecRead> Handle(OperatorCall& call, const ExecRead& read);
Result<void> Handle(OperatorCall& call, const ExecResize& resize);

// dial.cc
Result<DialCheck::Answer> Handle(OperatorCall& call, const DialCheck& check);
Answering<Dial> Handle(OperatorCall& call, const Dial& dial);
Task<Result<void>> Handle(OperatorCall& call, const DialWrite& write);
Answering<DialRead> Handle(OperatorCall& call, const DialRead& read);
Result<void> Handle(OperatorCall& call, const DialClose& close);

// volumes.cc
Answering<ListVolumes> Handle(OperatorCall& call, const ListVolumes& list);
Answering<RemoveVolume> Handle(OperatorCall& call, const RemoveVolume& remove);

// workspace_diff.cc
Answering<snapshots::Diff> Handle(OperatorCall& call, const snapshots::Diff& diff);

// invite.cc
Answering<external::Invite> Handle(OperatorCall& call, const external::Invite& invite);

// template_cache.cc
Answering<templates::TemplateBuild> Handle(OperatorCall& call, templates::TemplateBuild& build);
Result<templates::TemplateList::Answer> Handle(OperatorCall& call,
                                               const templates::TemplateList& list);
Answering<templates::TemplateRemove> Handle(OperatorCall& call,
                                            const templates::TemplateRemove& remove);

// take_snapshot.cc
Answering<snapshots::SnapshotTake> Handle(OperatorCall& call, const snapshots::SnapshotTake& take);
Answering<snapshots::SnapshotList> Handle(OperatorCall& call, const snapshots::SnapshotList& list);
Task<Result<void>> Handle(OperatorCall& call, const snapshots::SnapshotRemove& remove);

// fork_session.cc: an import is a fork of the snapshot that an export wrote.
Answering<snapshots::Fork> Handle(OperatorCall& call, const snapshots::Fork& fork);
Answering<snapshots::SessionExport> Handle(OperatorCall& call,
                                           const snapshots::SessionExport& request);
Answering<snapshots::SessionImport> Handle(OperatorCall& call,
                                           const snapshots::SessionImport& request);

// replay.cc
Answering<snapshots::Rehearse> Handle(OperatorCall& call, const snapshots::Rehearse& rehearse);
Result<snapshots::Cue::Answer> Handle(OperatorCall& call, const snapshots::Cue& cue);

// write_backup.cc and restore_backup.cc
Answering<snapshots::Backup> Handle(OperatorCall& call, const snapshots::Backup& backup);
Answering<snapshots::RestoreBackup> Handle(OperatorCall& call,
                                           const snapshots::RestoreBackup& restore);

// These only wait, or use what their connection has open, so they are cancelled when it closes.
template <class Op>
inline constexpr bool kEndsWithConnection =
    wire::kIsAlternative<Op, std::variant<Tie, Progress, Logs, Events, Exec, ExecWrite, ExecRead,
                                          Dial, DialWrite, DialRead>>;

}  // namespace bulkhead::control
