#include "broker/control/take_snapshot.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/control/handlers.h"
#include "broker/core/policy.h"
#include "storage/ledger.h"
#include "topologies/names.h"

namespace bulkhead::control {
namespace {

using snapshots::Snapshot;

// Makes the draft's folder, notes which snapshot it can share files with, and opens the empty file
// for the copy of the session's stored state. This blocks.
Result<Fd> MakeDraftFolder(snapshots::SnapshotSources& sources, const Snapshot& draft) {
  const fs::path all = sources.session.snapshots();
  for (const std::string& name : NamesIn(all)) {
    // A crash left this draft, or it is being removed already.
    if (name.starts_with('.')) (void)RemoveTree(all / name);
  }
  if (const auto earlier = snapshots::ListSnapshots(sources.session); !earlier.empty()) {
    sources.earlier = earlier.back().first;
  }
  std::error_code ignored;  // Opening says what is wrong.
  fs::create_directories(draft.folder.root, ignored);
  return Open(draft.ledger(), O_WRONLY | O_CREAT | O_EXCL);
}

// Gives the inodes of the volumes' folders. A remote box that ends replaces those folders, so a
// change of inodes shows that a copy made meanwhile may be torn.
std::vector<ino_t> IdentifyVolumes(const snapshots::SnapshotSources& sources) {
  std::vector<ino_t> inodes;
  for (const std::string& name : sources.volumes) {
    const sandbox::Volume volume{sources.session.volumes() / name};
    for (const fs::path& part : {volume.workspace(), volume.home(), volume.whole(),
                                 volume.base().workspace(), volume.base().home()}) {
      struct stat status {};
      inodes.push_back(lstat(part.c_str(), &status) == 0 ? status.st_ino : 0);
    }
  }
  return inodes;
}

// No life starts meanwhile, so each box can disturb the copy only once.
Result<uint64_t> CopyUntilSteady(const snapshots::SnapshotSources& sources, const Snapshot& draft) {
  while (true) {
    const std::vector<ino_t> before = IdentifyVolumes(sources);
    Result<uint64_t> copied = snapshots::CopyFiles(sources, draft);
    if (IdentifyVolumes(sources) == before) return copied;
    for (const std::string& name : NamesIn(draft.folder.root)) {
      const fs::path part = draft.folder.root / name;
      if (part != draft.ledger()) BH_TRY(RemoveTree(part));
    }
  }
}

Result<snapshots::SnapshotListing> ListingOf(const Snapshot& snapshot) {
  BH_ASSIGN(const snapshots::SnapshotInfo info, snapshot.ReadInfo());
  return snapshots::SnapshotListing{snapshot.name(), info.taken_at, info.size};
}

Result<snapshots::SnapshotListing> NameDraft(const Snapshot& draft, const Snapshot& named) {
  if (std::rename(draft.folder.root.c_str(), named.folder.root.c_str()) != 0) {
    return FailErrno("cannot create {}", named.folder.root.native());
  }
  BH_TRY(SyncFolder(named.folder.root.parent_path()));
  return ListingOf(named);
}

std::string NextSnapshotName(const std::vector<std::string>& taken) {
  uint64_t number = 1;
  for (const std::string& name : taken) {
    if (name.starts_with('s')) number = std::max(number, strtoul(&name[1], nullptr, 10) + 1);
  }
  return Format("s{}", number);
}

}  // namespace

SnapshotDraft::SnapshotDraft(const OperatorCall& call, sessions::HostedSession& session)
    : call_(call),
      loop_(call.broker.loop()),
      session_(session),
      sources_{.session = session.folder(),
               .layers = call.broker.templates().folder(),
               .stop = call.stop_token()},
      draft_{{session.folder().snapshots() / ('.' + RandomHex(8))}} {}

SnapshotDraft::~SnapshotDraft() {
  loop_.Offload([root = draft_.folder.root] { (void)RemoveTree(root); });
}

Task<Result<Snapshot>> SnapshotDraft::Take(RemoteFiles remote_files) {
  const auto make_folder = [this] { return MakeDraftFolder(sources_, draft_); };
  BH_CO_ASSIGN(const Fd ledger, co_await loop_.Offload(make_folder));

  BH_CO_TRY(co_await CopyWhileFrozen(remote_files));
  BH_CO_TRY(co_await CopyRows(ledger));
  const auto finish = [this]() -> Result<void> {
    BH_TRY(draft_.WriteInfo(info_));
    return snapshots::SyncAll(draft_.folder.root);
  };
  BH_CO_TRY(co_await loop_.Offload(finish));
  // The session's state must be on disk too, since only its references keep the artifacts stored.
  BH_CO_TRY(co_await call_.broker.store().Sync());
  co_return draft_;
}

Task<Result<Snapshot>> SnapshotDraft::FindOrTake(std::optional<std::string> name) {
  if (name) co_return snapshots::FindSnapshot(session_.folder(), *name);
  co_return co_await Take(RemoteFiles::kRefuse);
}

Result<void> SnapshotDraft::Check() const {
  BH_TRY(call_.Check());
  return session_.CheckLoaded();
}

Task<Result<void>> SnapshotDraft::CopyWhileFrozen(RemoteFiles remote_files) {
  BH_CO_TRY(Check());
  const sessions::Reservation freeze =
      session_.lives().BeginSnapshotFreeze(remote_files == RemoteFiles::kRefuse);
  std::optional<Result<void>> frozen;
  while (!(frozen = session_.lives().table().SnapshotFreezeResult())) {
    co_await Unless(call_.connection->closed, session_.AwaitLivesChange());
    BH_CO_TRY(Check());
  }
  BH_CO_TRY(*std::move(frozen));
  BH_CO_TRY(MarkInstant());
  const auto copy = [this] { return CopyUntilSteady(sources_, draft_); };
  BH_CO_ASSIGN(info_.size, co_await loop_.Offload(copy));
  co_return {};
}

// This turn of the loop is the instant that the snapshot shows.
Result<void> SnapshotDraft::MarkInstant() {
  BH_ASSIGN(rows_, session_.FreezeRows());
  BH_TRY(Check());
  const core::SessionView& core = *session_.view();
  info_ = {.record = session_.record(),
           .epoch = session_.epoch(),
           .taken_at = Now(),
           .taken_by = call_.key};
  BH_ASSIGN(info_.artifacts, core.Artifacts());
  const std::set<std::string> needed = core.Volumes();
  for (const std::string& volume : NamesIn(sources_.session.volumes())) {
    if (!core::IsTemporaryVolume(volume) || needed.contains(volume)) {
      sources_.volumes.insert(volume);
    }
  }
  for (const core::InstanceRef& place : core.Lives()) {
    if (session_.IsFresh(place.instance)) sources_.volumes.erase(place.volume);
  }
  return {};
}

Task<Result<void>> SnapshotDraft::CopyRows(const Fd& ledger) {
  const size_t prefix_size = storage::Ledger::PrefixOf(info_.record.number).size();
  std::string rows;
  const auto take = [&](std::string_view key, std::string_view value) {
    snapshots::AppendRow(rows, key.substr(prefix_size), value);
    return rows.size() < kMiB;
  };
  const auto write = [&] { return WriteAll(ledger.get(), rows); };
  while (true) {
    BH_CO_TRY(Check());
    BH_CO_TRY(rows_(take));
    if (rows.empty()) break;
    info_.size += rows.size();
    info_.ledger_size += rows.size();
    BH_CO_TRY(co_await loop_.Offload(write));
    rows.clear();
  }
  rows_ = nullptr;
  co_return {};
}

Answering<snapshots::SnapshotTake> Handle(OperatorCall& call, const snapshots::SnapshotTake& take) {
  sessions::HostedSession& session = *call.session;
  BH_CO_ASSIGN(const auto claim, co_await call.ClaimSession());
  // A resent call is answered with the snapshot that it took the first time.
  for (const auto& [snapshot, info] : snapshots::ListSnapshots(session.folder())) {
    if (!call.key.empty() && info.taken_by == call.key) co_return ListingOf(snapshot);
  }
  const std::vector<std::string> taken = session.folder().SnapshotNames();
  const std::string name = take.name.value_or(NextSnapshotName(taken));
  if (!topologies::IsName(name)) co_return Error{Code::kInvalid, topologies::NotAName(name)};
  if (std::ranges::count(taken, name) > 0) {
    co_return Fail(Code::kConflict,
                   "{0} has a snapshot {1} already; choose another name, or remove it",
                   session.name(), name);
  }
  const Snapshot named{{session.folder().snapshots() / name}};
  SnapshotDraft draft(call, session);
  BH_CO_ASSIGN(const Snapshot hidden, co_await draft.Take(SnapshotDraft::RemoteFiles::kRefuse));
  const auto keep = [&] { return NameDraft(hidden, named); };
  co_return co_await call.broker.loop().Offload(keep);
}

Answering<snapshots::SnapshotList> Handle(OperatorCall& call,
                                          const snapshots::SnapshotList& /*list*/) {
  auto list = [folder = call.session->folder()] {
    snapshots::SnapshotList::Answer answer;
    for (const auto& [snapshot, info] : snapshots::ListSnapshots(folder)) {
      answer.snapshots.push_back({snapshot.name(), info.taken_at, info.size});
    }
    return answer;
  };
  co_return co_await call.broker.loop().Offload(std::move(list));
}

Task<Result<void>> Handle(OperatorCall& call, const snapshots::SnapshotRemove& remove) {
  const sessions::Directory::Session& session = call.session;
  BH_CO_ASSIGN(const auto claim, co_await call.ClaimSession());
  BH_CO_ASSIGN(const Snapshot snapshot, snapshots::FindSnapshot(session->folder(), remove.name));
  if (remove.name == session->record().origin) {
    co_return Fail(Code::kConflict,
                   "{} began as {} and shares its files, so that goes only with it",
                   session->name(), remove.name);
  }
  auto remove_files = [root = snapshot.folder.root]() -> Result<void> {
    // It is renamed first, so that a crash leaves no part of it under its name.
    const fs::path aside = root.parent_path() / ('.' + RandomHex(8));
    if (std::rename(root.c_str(), aside.c_str()) != 0) return FailErrno("cannot remove it");
    BH_TRY(SyncFolder(root.parent_path()));
    return RemoveTree(aside);
  };
  const Result<void> removed = co_await call.broker.loop().Offload(std::move(remove_files));
  call.broker.templates().Trim();
  co_return removed;
}

}  // namespace bulkhead::control
