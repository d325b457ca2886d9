#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "base/limits.h"
#include "broker/control/calls.h"
#include "broker/core/events.h"
#include "broker/templates/prepared.h"
#include "storage/view.h"
#include "topologies/model.h"

namespace bulkhead::host {

// What the store has of a session outside its ledger.
struct SessionRecord {
  uint64_t number = 0;
  std::string name;
  std::string folder;  // In Home::sessions().
  Instant created_at;
  std::string created_by;  // The client and call, so that a repeat of that creates nothing.
  control::TopologySource source;
  std::map<std::string, std::string> seeds;  // The stamp of each agent's `files`.
  templates::PreparedAgents prepared;
  std::optional<Duration> linger_ms;  // It is tied: see broker/control/ties.h.

  BH_FIELDS(number, name, folder, created_at, created_by, source, seeds, prepared, linger_ms)
};

Result<std::vector<SessionRecord>> LoadRecords(const storage::View& view);
void PutRecord(const SessionRecord& record, storage::Batch& batch);
// Its ledger too.
void EraseRecord(const SessionRecord& record, storage::Batch& batch);

// `is_new` also checks that its files are on the host, and holds it to the present limits.
Result<std::shared_ptr<const topologies::Topology>> ReadTopology(
    const control::TopologySource& source, Limits limits, bool is_new);

// What whoever started the session found out about one of its topology's providers.
Result<const plugins::Provider*> ProviderOf(const control::TopologySource& source,
                                            const topologies::ProviderChoice& choice);

// Where things are in a session's folder.
struct SessionFolder {
  std::filesystem::path lives() const { return root / "lives"; }
  std::filesystem::path life(core::LifeId id) const {
    return lives() / std::to_string(static_cast<uint64_t>(id));
  }
  std::filesystem::path secrets() const { return root / "secrets"; }
  std::filesystem::path volumes() const { return root / "volumes"; }
  std::filesystem::path seeds() const { return root / "seeds"; }
  std::filesystem::path logs() const { return root / "logs"; }
  std::filesystem::path box_time() const { return root / "box-time"; }

  std::filesystem::path root;
};

// The names in a folder; none if it does not exist.
std::vector<std::string> ListFolder(const std::filesystem::path& folder);

}  // namespace bulkhead::host
