#pragma once

// A session that is being made from another's data, by a fork, an import, a restore or a replay.
// Unless it gets as far as Open, all that it stored is removed again, by the next broker if not by
// this one.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "broker/control/operator_call.h"
#include "broker/sessions/snapshots/bundle.h"
#include "broker/sessions/snapshots/snapshot.h"

namespace bulkhead::control {

// The sessions that this call has made already, if it is a repeat.
std::vector<sessions::Directory::Session> SessionsMadeBy(const OperatorCall& call);

class SessionDraft {
 public:
  // Claims `name`, or else `usual` with a number if that is taken.
  static Task<Result<std::unique_ptr<SessionDraft>>> Begin(const OperatorCall& call,
                                                           std::optional<std::string> name,
                                                           std::string usual);
  SessionDraft(const OperatorCall& call, sessions::Directory::Claim claim,
               sessions::SessionRecord record)
      : call_(call), claim_(std::move(claim)), record_(std::move(record)) {}
  SessionDraft(const SessionDraft&) = delete;
  SessionDraft& operator=(const SessionDraft&) = delete;
  ~SessionDraft();

  sessions::SessionRecord& record() { return record_; }
  sessions::SessionFolder folder() const;
  // Unpacks an archive inside the draft's folder, so that the next broker removes what a crash
  // leaves.
  imports::ImportJob UnpackingJob() const;

  // Gives the record another's topology, seeds and layers.
  void CopyDefinition(const sessions::SessionRecord& other);
  // Makes the session's folder. It runs off the loop.
  using WriteFiles =
      std::function<Result<void>(const snapshots::SnapshotInfo&, const topologies::Topology&)>;
  // Gives the draft a snapshot's definition and ledger, and leaves it ready for Open.
  Task<Result<void>> Fill(const snapshots::Snapshot& snapshot, const WriteFiles& write_files);
  // Adds the session to the directory.
  Result<sessions::Directory::Session> Open();

  // Fills the draft from a snapshot, which it keeps as `label`, opens it, and syncs.
  Task<Result<snapshots::Created>> OpenAsCopy(const snapshots::Snapshot& snapshot,
                                              std::string label, secrets::Secrets secrets);

 private:
  Result<void> StoreRecord() const;

  const OperatorCall& call_;
  sessions::Directory::Claim claim_;
  sessions::SessionRecord record_;
  bool is_open_ = false;
};

}  // namespace bulkhead::control
