#include "broker/control/session_draft.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/path.h"
#include "broker/core/policy.h"
#include "storage/ledger.h"
#include "topologies/names.h"

namespace bulkhead::control {
namespace {

// An agent without a sandbox has no overlay either.
std::set<std::string> PlainVolumes(const topologies::Topology& topology,
                                   const snapshots::Snapshot& snapshot) {
  std::set<std::string> plain;
  for (const std::string& volume : NamesIn(snapshot.folder.volumes())) {
    const std::string_view instance = core::InstanceOfVolume(volume);
    for (const topologies::Agent& agent : topology.agents) {
      if (agent.name == core::AgentOf(instance) && agent.sandbox == topologies::SandboxKind::kLocal)
        plain.insert(volume);
    }
  }
  return plain;
}

}  // namespace

std::vector<sessions::Directory::Session> SessionsMadeBy(const OperatorCall& call) {
  std::vector<sessions::Directory::Session> made;
  for (const auto& [name, session] : call.broker.directory().sessions()) {
    if (!call.key.empty() && session->record().created_by == call.key) made.push_back(session);
  }
  return made;
}

Task<Result<std::unique_ptr<SessionDraft>>> SessionDraft::Begin(const OperatorCall& call,
                                                                std::optional<std::string> name,
                                                                std::string usual) {
  BH_CO_TRY(call.Check());
  sessions::Directory& directory = call.broker.directory();
  const std::string stem = topologies::MakeName(usual).substr(0, topologies::kLongestName - 8);
  const std::string chosen = name.value_or(directory.UnusedName(stem));
  if (!topologies::IsName(chosen)) co_return Error{Code::kInvalid, topologies::NotAName(chosen)};
  if (directory.Find(chosen) || directory.IsClaimed(chosen)) {
    co_return Fail(Code::kConflict,
                   "there is a session {0} already; choose another name, or `bulkhead rm {0}`",
                   chosen);
  }
  sessions::Directory::Claim claim = co_await directory.ClaimName(chosen);
  sessions::SessionRecord record = directory.NewRecord(chosen);
  record.created_by = call.key;
  record.copy = sessions::CopyStage::kWriting;
  auto draft = std::make_unique<SessionDraft>(call, std::move(claim), std::move(record));
  BH_CO_TRY(draft->StoreRecord());
  co_return std::move(draft);
}

SessionDraft::~SessionDraft() {
  if (!is_open_) call_.broker.directory().Discard(record_);
}

sessions::SessionFolder SessionDraft::folder() const {
  return {call_.broker.home().sessions() / record_.folder};
}

imports::ImportJob SessionDraft::UnpackingJob() const {
  const bool is_root = geteuid() == 0;
  const uid_t sandbox_uid = call_.broker.config().sandbox_uid;
  return {.into = folder().root / "unpacked",
          .uid = is_root ? sandbox_uid : geteuid(),
          .gid = is_root ? sandbox_uid : getegid(),
          .max_size = 1024 * kGiB,
          .max_entries = 100'000'000,
          .stop = call_.stop_token()};
}

void SessionDraft::CopyDefinition(const sessions::SessionRecord& other) {
  record_.source = other.source;
  record_.seeds = other.seeds;
  record_.prepared = other.prepared;
}

Task<Result<void>> SessionDraft::Fill(const snapshots::Snapshot& snapshot,
                                      const WriteFiles& write_files) {
  Broker& broker = call_.broker;
  const auto fill_folder = [&]() -> Result<Fd> {
    BH_ASSIGN(const snapshots::SnapshotInfo info, snapshot.ReadInfo());
    BH_ASSIGN(Fd ledger, bulkhead::Open(snapshot.ledger(), O_RDONLY));
    std::error_code ignored;
    if (fs::file_size(snapshot.ledger(), ignored) != info.ledger_size) {
      return Error{Code::kStorage, "the snapshot's ledger is cut short"};
    }
    CopyDefinition(info.record);
    if (info.epoch >= call_.epoch) record_.epoch_shift = info.epoch + 1 - call_.epoch;
    BH_ASSIGN(const auto topology,
              sessions::ReadTopology(record_.source, broker.config().limits, /*is_new=*/false));
    BH_TRY(write_files(info, *topology));
    BH_TRY(snapshots::SyncAll(folder().root));
    return ledger;
  };
  BH_CO_ASSIGN(const Fd ledger, co_await broker.loop().Offload(fill_folder));

  const auto read = [&] {
    return snapshots::ReadRows(ledger, storage::Ledger::PrefixOf(record_.number));
  };
  while (true) {
    BH_CO_ASSIGN(const storage::Batch rows, co_await broker.loop().Offload(read));
    BH_CO_TRY(call_.Check());
    if (rows.changes.empty()) co_return {};
    BH_CO_TRY(broker.store().Write(rows));
  }
}

Result<sessions::Directory::Session> SessionDraft::Open() {
  BH_TRY(call_.Check());
  record_.copy = sessions::CopyStage::kWritten;
  BH_TRY(StoreRecord());
  is_open_ = true;
  return call_.broker.AddSession(record_);
}

Task<Result<snapshots::Created>> SessionDraft::OpenAsCopy(const snapshots::Snapshot& snapshot,
                                                          std::string label,
                                                          secrets::Secrets secrets) {
  const WriteFiles write_files = [&](const snapshots::SnapshotInfo& /*info*/,
                                     const topologies::Topology& topology) -> Result<void> {
    BH_TRY(snapshots::Restore(snapshot, label, PlainVolumes(topology, snapshot), folder(),
                              call_.stop_token()));
    return secrets::Save(folder().secrets(), secrets);
  };
  BH_CO_TRY(co_await Fill(snapshot, write_files));
  BH_CO_TRY(Open());
  BH_CO_TRY(co_await call_.broker.store().Sync());
  co_return snapshots::Created{record_.name, record_.Id()};
}

Result<void> SessionDraft::StoreRecord() const {
  storage::Batch batch;
  sessions::PutRecord(record_, batch);
  return call_.broker.store().Write(batch);
}

}  // namespace bulkhead::control
