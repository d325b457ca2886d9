// What is kept of a session outside its ledger: its record in the store, and the layout of its
// folder.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/fs/files.h"
#include "base/limits.h"
#include "base/path.h"
#include "broker/sandboxes/templates/prepared.h"
#include "protocol/control/calls.h"
#include "protocol/control/events.h"
#include "storage/view.h"
#include "topologies/model.h"

namespace bulkhead::sessions {

// How far a session that is made from another has come. A copy that is still being written is not
// kept after a restart. A written one has yet to learn that the original's lives are not its own.
enum class CopyStage { kWriting, kWritten };
BH_ENUM_NAMES(CopyStage, "writing", "written")

// See snapshots::Rehearse.
struct Rehearsal {
  std::string instance;
  std::optional<std::string> run;
  bool offline = false;

  BH_FIELDS(instance, run, offline)
};

// What the store has of a session beside its ledger.
struct SessionRecord {
  // NAME@HEX. The number is never used again in one store, and the folder's random end tells
  // stores apart.
  std::string Id() const;

  uint64_t number = 0;
  std::string name;
  std::string folder;  // In Home::sessions().
  Instant created_at;
  std::string created_by;  // The client and call, so that a repeat of that creates nothing.
  control::TopologySource source;
  std::map<std::string, std::string> seeds;  // The stamp of each agent's `files`.
  templates::PreparedAgents prepared;
  std::optional<Duration> linger_ms;  // See broker/control/tied_sessions.h.
  std::optional<CopyStage> copy;
  std::optional<std::string> origin;  // A fork's snapshot of what it began as.
  // Added to the store's epoch, so that a copy's new messages come after those that it began with.
  std::optional<uint32_t> epoch_shift;
  std::optional<Rehearsal> rehearsal;
  std::optional<control::Owner> owner;  // The session is removed when that process ends.

  BH_FIELDS(number, name, folder, created_at, created_by, source, seeds, prepared, linger_ms, copy,
            origin, epoch_shift, rehearsal, owner)
};

Result<std::vector<SessionRecord>> LoadRecords(const storage::View& view);
void PutRecord(const SessionRecord& record, storage::Batch& batch);
// Erases the session's ledger too.
void EraseRecord(const SessionRecord& record, storage::Batch& batch);

// With `is_new`, also checks that the topology's files are on the host, and holds it to the present
// limits.
Result<std::shared_ptr<const topologies::Topology>> ReadTopology(
    const control::TopologySource& source, Limits limits, bool is_new);

// What whoever started the session found out about one of its topology's providers, or null.
const providers::Provider* ProviderOf(const control::TopologySource& source,
                                      const topologies::ProviderChoice& choice);

// The place of a template in the agent's `bases`. The first stands for one that is not there.
size_t IndexOfBase(const topologies::Agent& agent, const std::optional<std::string>& base);

// Where things are in a session's folder.
struct SessionFolder {
  fs::path lives() const { return root / "lives"; }
  fs::path life(core::LifeId id) const {
    return lives() / std::to_string(static_cast<uint64_t>(id));
  }
  // Why a life does not have the first kind of sandbox that its agent names.
  fs::path fallback(core::LifeId id) const { return life(id) / "fallback"; }
  fs::path secrets() const { return root / "secrets"; }
  fs::path keys() const { return root / "keys"; }
  fs::path volumes() const { return root / "volumes"; }
  fs::path seeds() const { return root / "seeds"; }
  fs::path logs() const { return root / "logs"; }
  fs::path box_time() const { return root / "box-time"; }
  fs::path recordings() const { return root / "recordings"; }
  fs::path snapshots() const { return root / "snapshots"; }
  std::vector<std::string> SnapshotNames() const;  // Drafts start with a dot, and are left out.

  fs::path root;
};

}  // namespace bulkhead::sessions
