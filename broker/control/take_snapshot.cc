#include "broker/control/take_snapshot.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/format.h"
#include "base/text.h"
#include "broker/core/policy.h"

#include "storage/ledger.h"

namespace bulkhead::control {
namespace {

// Its members are its steps, in order.
class SnapshotTaker : public std::enable_shared_from_this<SnapshotTaker> {
 public:
  SnapshotTaker(BackgroundTask::Ref chore, sessions::Directory::Session session, RemoteFiles boxes,
                std::function<void(Result<DraftSnapshot>)> done)
      : chore_(std::move(chore)),
        loop_(chore_->broker.loop()),
        session_(std::move(session)),
        boxes_(boxes),
        done_(std::move(done)),
        sources_{.session = session_->folder(),
                 .layers = chore_->broker.templates().folder(),
                 .stop = chore_->stop.get_token()} {
    const auto remove = [&loop = loop_](const snapshots::Snapshot* draft) {
      const std::unique_ptr<const snapshots::Snapshot> owned(draft);
      loop.Offload([root = draft->folder.root] { (void)sandbox::RemoveTree(root); }, [] {});
    };
    draft_ = DraftSnapshot(
        new snapshots::Snapshot{{sources_.session.snapshots() / ('.' + RandomHex(8))}}, remove);
  }

  void Prepare() {
    Aside(
        loop_, [this] { return MakeRoom(); },
        [this, self = shared_from_this()](const Result<void>& made) {
          made ? Freeze() : done_(made.error());
        });
  }

 private:
  Result<void> MakeRoom() {
    const std::filesystem::path all = sources_.session.snapshots();
    for (const std::string& name : sessions::ListFolder(all)) {
      // A crash left it, or it is being removed already.
      if (name.starts_with('.')) (void)sandbox::RemoveTree(all / name);
    }
    if (const auto earlier = snapshots::ListSnapshots(sources_.session); !earlier.empty()) {
      sources_.earlier = earlier.back().first;
    }
    std::error_code ignored;  // Opening says what is wrong.
    std::filesystem::create_directories(draft_->folder.root, ignored);
    BH_ASSIGN(ledger_, Open(draft_->ledger(), O_WRONLY | O_CREAT | O_EXCL));
    return {};
  }

  Result<void> Check() const {
    BH_TRY(chore_->Check());
    if (session_->view() == nullptr) return session_->failure();
    return {};
  }

  void Freeze() {
    session_->lives().BeginFreeze();
    session_->Until([this, self = shared_from_this()] {
      Result<void> result = Check();
      if (result) {
        const std::optional<Result<void>> still =
            session_->lives().ReachFreeze(/*refuse_boxes=*/boxes_ == RemoteFiles::kRefuse);
        if (!still) return false;
        result = *still;
      }
      if (result) result = Mark();
      if (result) {
        CopyFiles();
      } else {
        session_->lives().EndFreeze();
        done_(result.error());
      }
      return true;
    });
  }

  // This turn of the loop is the instant of the cut.
  Result<void> Mark() {
    BH_ASSIGN(rows_, session_->FreezeRows());
    BH_TRY(Check());
    const core::SessionView& core = *session_->view();
    info_ = {.record = session_->record(),
             .epoch = session_->epoch(),
             .taken_at = Now(),
             .taken_by = chore_->caller};
    BH_ASSIGN(info_.artifacts, core.Artifacts());
    const std::set<std::string> needed = core.Volumes();
    for (const std::string& volume : sessions::ListFolder(sources_.session.volumes())) {
      if (volume.find(core::kPassingVolumeMark) == std::string::npos || needed.contains(volume)) {
        sources_.volumes.insert(volume);
      }
    }
    for (const core::InstanceRef& place : core.Lives()) {
      if (session_->IsFresh(place.instance)) sources_.volumes.erase(place.volume);
    }
    prefix_ = storage::Ledger::PrefixOf(info_.record.number);

    return {};
  }

  // When a remote box ends, its files take the place of a volume's folders.
  std::vector<ino_t> IdentifyVolumes() const {
    std::vector<ino_t> inodes;
    for (const std::string& name : sources_.volumes) {
      const sandbox::Volume volume{sources_.session.volumes() / name};
      for (const std::filesystem::path& part : {volume.workspace(), volume.home(), volume.whole(),
                                                volume.base().workspace(), volume.base().home()}) {
        struct stat status {};
        inodes.push_back(lstat(part.c_str(), &status) == 0 ? status.st_ino : 0);
      }
    }
    return inodes;
  }

  // No life starts meanwhile, so each box can disturb the copy only once.
  Result<uint64_t> CopyUntilSteady() const {
    while (true) {
      const std::vector<ino_t> before = IdentifyVolumes();
      Result<uint64_t> copied = snapshots::CopyFiles(sources_, *draft_);
      if (IdentifyVolumes() == before) return copied;
      for (const std::string& name : sessions::ListFolder(draft_->folder.root)) {
        const std::filesystem::path part = draft_->folder.root / name;
        if (part != draft_->ledger()) BH_TRY(sandbox::RemoveTree(part));
      }
    }
  }

  void CopyFiles() {
    Aside(
        loop_, [this] { return CopyUntilSteady(); },
        [this, self = shared_from_this()](const Result<uint64_t>& copied) {
          session_->lives().EndFreeze();
          if (!copied) return done_(copied.error());
          info_.size = *copied;
          CopyRows();
        });
  }

  void CopyRows() {
    std::string rows;
    const auto take = [&](std::string_view key, std::string_view value) {
      snapshots::AppendRow(rows, key.substr(prefix_.size()), value);
      return rows.size() < kMiB;
    };
    Result<void> result = Check();
    if (result) result = rows_(take);
    if (!result) return done_(result.error());
    if (rows.empty()) return Finish();
    info_.size += rows.size();
    info_.ledger_size += rows.size();
    Aside(
        loop_, [this, rows = std::move(rows)] { return WriteAll(ledger_.get(), rows); },
        [this, self = shared_from_this()](const Result<void>& written) {
          written ? CopyRows() : done_(written.error());
        });
  }

  // The session's own rows must last too, since they are what keeps the artifacts.
  void Finish() {
    Aside(
        loop_,
        [this]() -> Result<void> {
          BH_TRY(draft_->WriteInfo(info_));
          return snapshots::SyncAll(draft_->folder.root);
        },
        [this, self = shared_from_this()](const Result<void>& written) {
          if (!written) return done_(written.error());
          chore_->broker.store().AfterSync([this, self](const Result<void>& synced) {
            synced ? done_(draft_) : done_(synced.error());
          });
        });
  }

  BackgroundTask::Ref chore_;
  Loop& loop_;
  sessions::Directory::Session session_;
  RemoteFiles boxes_;
  std::function<void(Result<DraftSnapshot>)> done_;
  snapshots::SnapshotSources sources_;
  DraftSnapshot draft_;
  snapshots::Info info_;
  Fd ledger_;
  std::string prefix_;
  storage::FrozenRange rows_;
};

}  // namespace

void TakeSnapshot(const BackgroundTask::Ref& chore, const sessions::Directory::Session& session,
                  RemoteFiles boxes, std::function<void(Result<DraftSnapshot>)> done) {
  std::make_shared<SnapshotTaker>(chore, session, boxes, std::move(done))->Prepare();
}

}  // namespace bulkhead::control
