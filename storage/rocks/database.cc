// The Database: each batch goes to our own write-ahead log, and from there into RocksDB's tables.

#include "storage/database.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/units.h"
#include "storage/rocks/disk_space.h"
#include "storage/rocks/format_files.h"
#include "storage/rocks/syncer.h"
#include "storage/rocks/tables.h"
#include "storage/rocks/write_log.h"

namespace bulkhead::storage {
namespace {

using rocksdb::Status;

// On a full disk, opening the store lends this much of the reserve to the writes that resume the
// sessions.
constexpr uint64_t kOpeningLoan = 8 * kKiB;

// Keeps other openers out of the folder while the descriptor is open.
Result<Fd> LockFolder(const fs::path& folder) {
  BH_TRY(MakeFolders(folder));
  BH_ASSIGN(Fd lock, Open(folder, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return FailErrno("cannot lock {}", folder.native());
  return Fail(Code::kConflict, "the store in {} is in use by another broker", folder.native());
}

bool ErasesRange(const Batch::Change& change) {
  return change.kind == Batch::Kind::kEraseRange && change.key < change.value;
}

class RocksDatabase final : public Database {
 public:
  RocksDatabase(Options options, Fd lock, std::unique_ptr<SyncMarks> marks, Reserve reserve)
      : options_(std::move(options)),
        lock_(std::move(lock)),
        marks_(std::move(marks)),
        disk_(WithMarks(options_.env, *marks_)),
        reserve_(std::move(reserve)),
        // There are two logs at most, and an opening makes tables of them before it drops them.
        log_size_(std::max(reserve_.size() / 4, 64 * kKiB)),
        log_(options_.folder, *disk_, *marks_) {}

  ~RocksDatabase() override {
    for (const auto& cursor : cursors_) {
      if (const auto open = cursor.lock()) open->reset();
    }
    syncer_.reset();
    log_.Sync().PermitUncheckedError();  // Nobody has been told that these writes are on disk.
  }

  Result<void> Start(uint32_t epoch) {
    epoch_ = epoch;
    reserve_.Release();
    nearly_full_ = reserve_.IsDiskNearlyFull();
    Result<void> started = Recover();
    if (started && nearly_full_) {
      tables_.MergeSmallTables();
      loan_ = {.left = kOpeningLoan, .keep = reserve_.size() / 2};
    }
    if (started) started = WriteEpoch(options_.folder, epoch_);
    reserve_.Take();
    BH_TRY(started);
    if (!nearly_full_) ResumeCompaction();  // Any sooner, compaction could use up the reserve.
    reclaimer_.emplace(tables_.db(), log_size_);
    syncer_.emplace([this] { return Check("sync", log_.Sync()); },
                    [this](Result<Position> synced) { OnSynced(std::move(synced)); });
    return {};
  }

  uint32_t epoch() const override { return epoch_; }
  Position written() const override { return syncer_->written(); }
  void RequestSync() override { syncer_->Request(); }
  void PrepareToErase() override {
    if (reserve_.IsDiskNearlyFull()) loan_ = {.left = reserve_.size(), .keep = reserve_.size() / 4};
  }

  Result<Position> Write(const Batch& batch) override {
    if (failed_) return FirstFailure();
    if (nearly_full_ && !reserve_.IsDiskNearlyFull()) ResumeCompaction();
    const bool erases = std::ranges::any_of(batch.changes, ErasesRange);
    const Status status = erases ? ApplyAndReclaim(batch) : Apply(batch);
    if (!status.ok()) return RecordFailure(Explain("write to", status));
    return syncer_->Wrote();
  }

  Result<std::optional<std::string>> Get(std::string_view key) const override {
    std::string value;
    const Status status = tables_.Get(key, value);
    if (status.IsNotFound()) return std::nullopt;
    BH_TRY(CheckRead(status));
    return value;
  }

  Result<void> Scan(std::string_view from, std::string_view until,
                    const Visitor& visit) const override {
    return CheckRead(tables_.Scan(from, until, visit));
  }

  Result<FrozenRange> Freeze(std::string_view from, std::string_view until) override {
    BH_TRY(CheckRead(tables_.CatchUp()));
    std::erase_if(cursors_, [](const auto& cursor) { return cursor.expired(); });
    const auto cursor = std::make_shared<std::optional<Cursor>>();
    cursor->emplace(tables_.db(), from, until);
    cursors_.push_back(cursor);
    return [this, cursor](const Visitor& visit) -> Result<void> {
      if (!*cursor) return Error{Code::kStorage, "the store was closed meanwhile"};
      return Check("read", (*cursor)->Read(visit));
    };
  }

 private:
  // How many more bytes may be written at the reserve's cost, and the size that the reserve must
  // keep.
  struct Loan {
    uint64_t left = 0;
    uint64_t keep = 0;
  };

  // Puts all that the logs hold into tables on disk, and starts a new log.
  Result<void> Recover() {
    LogPlace reached;
    BH_TRY(Check("open", tables_.Open({.folder = options_.folder,
                                       .disk = disk_.get(),
                                       .log_size = log_size_,
                                       .create = epoch_ == 1},
                                      reached)));
    auto ending = WriteLog::Ending::kNothingNew;
    BH_TRY(Check("open", log_.Replay(reached, std::bind_front(&Tables::Add, &tables_), ending)));
    if (ending == WriteLog::Ending::kGarbled) BH_TRY(KeepGarbledLog());
    BH_TRY(Check("open", log_.Begin()));
    // Flush only if the log had something new. An empty table at each opening would in the end use
    // up a full disk's reserve.
    if (ending != WriteLog::Ending::kNothingNew) {
      BH_TRY(Check("open", MoveTablesPastOldLogs()));
      BH_TRY(Check("open", tables_.Flush()));
    }
    return Check("open", log_.DropBefore(log_.end().file));
  }

  // What was synced has been verified, so the damage lies after it.
  Result<void> KeepGarbledLog() {
    const fs::path copy = options_.folder / Format("torn-{}", epoch_);
    BH_TRY(log_.KeepIn(copy));
    spdlog::warn(
        "the store's log is damaged after its last known sync, as a power loss may leave it; what "
        "follows the damage is left out, and the log is kept in {}",
        copy.native());
    return {};
  }

  // Call after WriteLog::Begin. The next flush then makes every earlier log needless.
  Status MoveTablesPastOldLogs() {
    const Status status = tables_.Add({}, log_.end());
    return status.ok() ? tables_.CatchUp() : status;
  }

  Status SwitchLogs() {
    Status status = flushing_.valid() ? flushing_.get() : Status::OK();
    if (status.ok()) status = log_.Begin();
    if (status.ok()) status = MoveTablesPastOldLogs();
    if (!status.ok()) return status;
    // If no thread can be made, the flush waits for the next switch.
    flushing_ =
        std::async(std::launch::async | std::launch::deferred, [this, file = log_.end().file] {
          const Status flushed = tables_.Flush();
          return flushed.ok() ? log_.DropBefore(file) : flushed;
        });
    return status;
  }

  Status Apply(const Batch& batch) {
    Tables::Encode(batch, record_);
    Status status = log_.end().offset < log_size_ ? Status::OK() : SwitchLogs();
    if (record_.size() < loan_.left) {
      loan_.left -= record_.size();
      reserve_.Lend(record_.size() + WriteLog::kFraming, loan_.keep);
    }
    if (status.ok()) status = log_.Append(record_);
    if (status.ok()) status = tables_.Add(record_, log_.end());
    return status;
  }

  // Erasing is how a full disk is emptied, so it may use the reserve.
  Status ApplyAndReclaim(const Batch& batch) {
    loan_ = {};
    const bool urgent = reserve_.IsDiskNearlyFull();
    if (urgent) reserve_.Release();
    Status status = Apply(batch);
    for (const Batch::Change& change : batch.changes) {
      if (!status.ok() || !ErasesRange(change)) continue;
      if (urgent) {
        reclaimer_->Now(change.key, change.value);
      } else {
        reclaimer_->Later(change.key, change.value);
      }
    }
    if (urgent) {
      if (status.ok()) status = SwitchLogs();  // The log too may hold what was erased.
      if (status.ok()) status = flushing_.get();
      reserve_.Take();
    }
    return status;
  }

  void ResumeCompaction() {
    reserve_.Take();
    rocksdb::DB& db = tables_.db();
    nearly_full_ = !db.EnableAutoCompaction({db.DefaultColumnFamily()}).ok();
  }

  // If the read failed while passing logged writes to RocksDB, only reopening the store helps, so
  // the owner is told.
  Result<void> CheckRead(const Status& status) const {
    if (tables_.stuck() && !failed_) OnSynced(Explain("write to", status));
    return Check("read", status);
  }

  void OnSynced(Result<Position> synced) const {
    if (!synced) RecordFailure(synced.error());
    if (options_.on_synced) options_.on_synced(std::move(synced));
  }

  Result<void> Check(std::string_view action, const Status& status) const {
    if (!status.ok()) return Explain(action, status);
    return {};
  }

  Error Explain(std::string_view action, const Status& status) const {
    const std::string& folder = options_.folder.native();
    if (status.IsCorruption()) return Damaged(folder, status.ToString());
    if (status.IsNoSpace()) {
      return Fail(Code::kStorage,
                  "cannot {} the store in {}: the disk is full (No space left on device). Free "
                  "some room, or remove a session with `bulkhead rm`",
                  action, folder);
    }
    return Fail(Code::kStorage, "cannot {} the store in {}: {}", action, folder, status.ToString());
  }

  Error RecordFailure(const Error& error) const {
    const std::lock_guard lock(failure_mutex_);
    if (!failed_.exchange(true)) failure_ = error;
    return error;
  }

  Error FirstFailure() {
    const std::lock_guard lock(failure_mutex_);
    return failure_;
  }

  const Options options_;
  const Fd lock_;
  const std::unique_ptr<SyncMarks> marks_;
  const std::unique_ptr<rocksdb::Env> disk_;
  Reserve reserve_;
  const uint64_t log_size_;
  uint32_t epoch_ = 0;
  bool nearly_full_ = false;  // The disk has been nearly full ever since the store was opened.
  Loan loan_;
  std::string record_;  // Kept for its buffer.

  mutable std::atomic<bool> failed_ = false;
  mutable std::mutex failure_mutex_;
  mutable Error failure_;

  WriteLog log_;
  mutable Tables tables_;  // Mutable, since a read may make the tables catch up with the log.
  std::vector<std::weak_ptr<std::optional<Cursor>>> cursors_;
  std::future<Status> flushing_;
  std::optional<Reclaimer> reclaimer_;
  std::optional<Syncer> syncer_;
};

}  // namespace

Result<std::unique_ptr<Database>> Database::Open(Options options) {
  BH_ASSIGN(Fd lock, LockFolder(options.folder));
  BH_ASSIGN(const uint32_t last_epoch, CheckFormatAndReadEpoch(options.folder));
  BH_ASSIGN(auto marks, SyncMarks::Verify(options.folder));
  BH_ASSIGN(Reserve reserve, Reserve::Open(options.folder));
  auto database = std::make_unique<RocksDatabase>(std::move(options), std::move(lock),
                                                  std::move(marks), std::move(reserve));
  BH_TRY(database->Start(last_epoch + 1));
  return database;
}

}  // namespace bulkhead::storage
