#pragma once

// Takes a snapshot: every volume and every mailbox of a session as they are at one instant. Forks,
// exports and backups start from one too.

#include <optional>
#include <string>

#include "broker/control/operator_call.h"
#include "broker/sessions/snapshots/snapshot.h"

namespace bulkhead::control {

// A hidden snapshot of a session. It is removed when this is destroyed, unless it has been renamed.
class SnapshotDraft {
 public:
  // What to do when an agent runs in a remote box, and so has its latest files there.
  enum class RemoteFiles { kRefuse, kAsLastFetched };

  // `call` has claimed the session's name.
  SnapshotDraft(const OperatorCall& call, sessions::HostedSession& session);
  SnapshotDraft(const SnapshotDraft&) = delete;
  SnapshotDraft& operator=(const SnapshotDraft&) = delete;
  ~SnapshotDraft();

  // The snapshot is on disk when this returns.
  Task<Result<snapshots::Snapshot>> Take(RemoteFiles remote_files);
  // The session's snapshot of that name, or else one that is taken now.
  Task<Result<snapshots::Snapshot>> FindOrTake(std::optional<std::string> name);

 private:
  Result<void> Check() const;
  Task<Result<void>> CopyWhileFrozen(RemoteFiles remote_files);
  Result<void> MarkInstant();
  Task<Result<void>> CopyRows(const Fd& ledger);

  const OperatorCall& call_;
  Loop& loop_;
  sessions::HostedSession& session_;
  snapshots::SnapshotSources sources_;
  snapshots::Snapshot draft_;
  snapshots::SnapshotInfo info_;
  storage::FrozenRange rows_;
};

}  // namespace bulkhead::control
