#include "broker/control/fork_session.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/format.h"
#include "broker/core/policy.h"
#include "protocol/control/snapshot_calls.h"
#include "storage/ledger.h"
#include "topologies/names.h"

namespace bulkhead::control {
namespace {

Result<void> StoreRecord(sessions::Store& store, const sessions::SessionRecord& record) {
  storage::Batch batch;
  sessions::PutRecord(record, batch);
  return store.Write(batch);
}

// An agent without a sandbox has no overlay either.
std::set<std::string> PlainVolumes(const topologies::Topology& topology,
                                   const snapshots::Snapshot& snapshot) {
  std::set<std::string> plain;
  for (const std::string& volume : sessions::ListFolder(snapshot.folder.volumes())) {
    const std::string_view instance = core::InstanceOfVolume(volume);
    for (const topologies::Agent& agent : topology.agents) {
      if (agent.name == core::AgentOf(instance) && agent.sandbox == topologies::SandboxKind::kLocal)
        plain.insert(volume);
    }
  }
  return plain;
}

}  // namespace

Result<std::shared_ptr<SessionFork>> SessionFork::Begin(const BackgroundTask::Ref& chore,
                                                        const std::optional<std::string>& name,
                                                        const std::string& usual) {
  BH_TRY(chore->Check());
  sessions::Directory& directory = chore->broker.directory();
  const std::string stem = topologies::MakeName(usual).substr(0, topologies::kLongestName - 8);
  const std::string chosen = name.value_or(directory.UnusedName(stem));
  if (!topologies::IsName(chosen)) return Error{Code::kInvalid, topologies::NotAName(chosen)};
  if (directory.Find(chosen) || directory.IsClaimed(chosen)) {
    return Fail(Code::kConflict,
                "there is a session {0} already; choose another name, or `bulkhead rm {0}`",
                chosen);
  }
  directory.WithClaim(chosen, [&](auto claim) { chore->claims.push_back(std::move(claim)); });
  sessions::SessionRecord record = directory.NewRecord(chosen);
  record.created_by = chore->caller;
  record.copy = sessions::CopyStage::kWriting;
  BH_TRY(StoreRecord(chore->broker.store(), record));
  return std::make_shared<SessionFork>(chore, std::move(record));
}

SessionFork::~SessionFork() {
  if (!is_open_) chore_->broker.directory().Discard(record_);
}

sessions::SessionFolder SessionFork::folder() const {
  return {chore_->broker.home().sessions() / record_.folder};
}

void SessionFork::Resemble(const sessions::SessionRecord& other) {
  record_.source = other.source;
  record_.seeds = other.seeds;
  record_.prepared = other.prepared;
}

Result<sessions::Directory::Session> SessionFork::Open() {
  BH_TRY(chore_->Check());
  record_.copy = sessions::CopyStage::kWritten;
  BH_TRY(StoreRecord(chore_->broker.store(), record_));
  is_open_ = true;
  sessions::Directory::Session session = chore_->broker.directory().Add(record_);
  chore_->broker.ties().Adopt(session);
  if (session->view() == nullptr) return session->failure();
  return session;
}

void SessionFork::Restore(std::shared_ptr<const snapshots::Snapshot> snapshot, std::string label,
                          secrets::Secrets secrets) {
  const auto write_files = [this, label = std::move(label), secrets = std::move(secrets)](
                               const snapshots::Info& /*info*/,
                               const topologies::Topology& topology) -> Result<void> {
    BH_TRY(snapshots::Restore(*snapshot_, label, PlainVolumes(topology, *snapshot_), folder(),
                              chore_->stop.get_token()));
    return secrets::Save(folder().secrets(), secrets);
  };
  Fill(std::move(snapshot), write_files, [this](const Result<void>& filled) {
    const Result<sessions::Directory::Session> session = filled ? Open() : filled.error();
    if (!session) return chore_->respond(session.error());
    chore_->respond.AfterSync(snapshots::Created{record_.name, record_.Id()});
  });
}

void SessionFork::Fill(std::shared_ptr<const snapshots::Snapshot> snapshot, WriteFiles write_files,
                       std::function<void(Result<void>)> done) {
  snapshot_ = std::move(snapshot);
  Aside(
      chore_->broker.loop(),
      [this, write_files = std::move(write_files), limits = chore_->broker.config().limits] {
        return FillFolder(write_files, limits);
      },
      [this, self = shared_from_this(), done = std::move(done)](const Result<void>& filled) {
        filled ? FillLedger(done) : done(filled);
      });
}

Result<void> SessionFork::FillFolder(const WriteFiles& write_files, const Limits& limits) {
  BH_ASSIGN(const snapshots::Info info, snapshot_->ReadInfo());
  BH_ASSIGN(ledger_, bulkhead::Open(snapshot_->ledger(), O_RDONLY));
  std::error_code ignored;
  if (std::filesystem::file_size(snapshot_->ledger(), ignored) != info.ledger_size) {
    return Error{Code::kStorage, "the snapshot's ledger is cut short"};
  }
  Resemble(info.record);
  if (info.epoch >= chore_->epoch) record_.epoch_shift = info.epoch + 1 - chore_->epoch;
  BH_ASSIGN(const auto topology, sessions::ReadTopology(record_.source, limits, /*is_new=*/false));
  BH_TRY(write_files(info, *topology));
  return snapshots::SyncAll(folder().root);
}

void SessionFork::FillLedger(std::function<void(Result<void>)> done) {
  Aside(
      chore_->broker.loop(),
      [this] { return snapshots::ReadRows(ledger_, storage::Ledger::PrefixOf(record_.number)); },
      [this, self = shared_from_this(),
       done = std::move(done)](const Result<storage::Batch>& rows) {
        Result<void> result = rows ? chore_->Check() : rows.error();
        if (result) result = chore_->broker.store().Write(*rows);
        if (result && !rows->changes.empty()) return FillLedger(done);
        ledger_.Reset();
        done(result);
      });
}

}  // namespace bulkhead::control
