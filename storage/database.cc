#include "storage/database.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <algorithm>
#include <atomic>
#include <tuple>

#include "base/fd.h"
#include "base/format.h"
#include "storage/rocks/log_layer.h"
#include "storage/rocks/reclaimer.h"
#include "storage/rocks/reserve.h"
#include "storage/rocks/stamps.h"
#include "storage/rocks/syncer.h"
#include "storage/rocks/tuning.h"

namespace bulkhead::storage {
namespace {

namespace fs = std::filesystem;

// Keeps other openers out of the folder while the descriptor is open.
Result<Fd> LockFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return SystemError(error.value(), "cannot create " + folder.native());
  BH_ASSIGN(Fd lock, Open(folder, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return FailErrno("cannot lock {}", folder.native());
  return Fail(Code::kConflict, "the store in {} is in use by another broker", folder.native());
}

// Links the logs into `copy`, where they outlast the opening that drops their end.
Result<void> KeepLogs(const fs::path& folder, const fs::path& copy) {
  try {
    fs::create_directory(copy);
    for (const fs::path& file : fs::directory_iterator(folder)) {
      const fs::path link = copy / file.filename();
      if (file.extension() == ".log" && !fs::exists(link)) fs::create_hard_link(file, link);
    }
  } catch (const fs::filesystem_error& error) {
    return SystemError(error.code().value(), "cannot keep the torn log in " + copy.native());
  }
  return SyncFolder(copy);
}

bool ErasesRange(const Batch::Change& change) {
  return change.kind == Batch::Kind::kEraseRange && change.key < change.value;
}

class RocksDatabase final : public Database {
 public:
  RocksDatabase(Options options, Fd lock, std::unique_ptr<SyncMarks> marks, Reserve reserve)
      : options_(std::move(options)),
        lock_(std::move(lock)),
        layer_(options_.env, std::move(marks)),
        reserve_(std::move(reserve)) {}

  ~RocksDatabase() override {
    syncer_.reset();
    std::ignore = layer_.SyncLog();  // Nobody has been told that these writes are on disk.
  }

  Result<void> Start(uint32_t epoch) {
    epoch_ = epoch;
    reserve_.Release();
    nearly_full_ = reserve_.IsDiskNearlyFull();
    Result<void> started = Recover();
    if (started) started = WriteEpoch(options_.folder, epoch_);
    reserve_.Take();
    BH_TRY(started);
    reclaimer_.emplace(*db_, reserve_.size() / 4);
    syncer_.emplace([this] { return layer_.SyncLog(); },
                    [this](Result<Position> synced) { OnSynced(std::move(synced)); });
    return {};
  }

  uint32_t epoch() const override { return epoch_; }
  Position written() const override { return syncer_->written(); }
  void RequestSync() override { syncer_->Request(); }

  Result<Position> Write(const Batch& batch) override {
    if (failed_) return FirstFailure();
    if (nearly_full_ && !reserve_.IsDiskNearlyFull()) ResumeCompaction();
    const bool erases = std::ranges::any_of(batch.changes, ErasesRange);
    const rocksdb::Status status = erases ? ApplyAndReclaim(batch) : Apply(batch, /*hints=*/true);
    if (!status.ok()) return RecordFailure(Explain("write to", status));
    return syncer_->Wrote();
  }

  Result<std::optional<std::string>> Get(std::string_view key) const override {
    std::string value;
    const rocksdb::Status status = db_->Get({}, key, &value);
    if (status.IsNotFound()) return std::nullopt;
    if (!status.ok()) return Explain("read", status);
    return value;
  }

  Result<void> Scan(std::string_view from, std::string_view until,
                    const Visitor& visit) const override {
    if (from >= until) return {};
    const rocksdb::Slice bound(until);
    rocksdb::ReadOptions reading;
    reading.iterate_upper_bound = &bound;
    const std::unique_ptr<rocksdb::Iterator> cursor(db_->NewIterator(reading));
    for (cursor->Seek(from); cursor->Valid(); cursor->Next()) {
      if (!visit(cursor->key().ToStringView(), cursor->value().ToStringView())) break;
    }
    if (!cursor->status().ok()) return Explain("read", cursor->status());
    return {};
  }

 private:
  // What was synced has been verified, so whatever RocksDB finds wrong in a log lies after it.
  Result<void> Recover() {
    rocksdb::Status status = OpenRocksDb(rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords);
    if (status.IsCorruption()) {
      const std::string problem = status.ToString();
      const fs::path copy = options_.folder / Format("torn-{}", epoch_);
      BH_TRY(KeepLogs(options_.folder, copy));
      status = OpenRocksDb(rocksdb::WALRecoveryMode::kPointInTimeRecovery);
      if (status.ok()) {
        spdlog::warn(
            "the store's log is damaged after its last known sync, as a power loss may leave it "
            "({}); what follows the damage was left out, and the log is kept in {}",
            problem, copy.native());
      }
    }
    if (!status.ok()) return Explain("open", status);
    return {};
  }

  rocksdb::Status OpenRocksDb(rocksdb::WALRecoveryMode mode) {
    rocksdb::Options options = TunedOptions(reserve_.size(), use_hints_);
    options.env = layer_.env();
    options.create_if_missing = epoch_ == 1;
    options.wal_recovery_mode = mode;
    options.disable_auto_compactions = nearly_full_;  // They would use up the reserve.
    rocksdb::DB* db = nullptr;
    rocksdb::Status status = rocksdb::DB::Open(options, options_.folder, &db);
    db_.reset(db);
    return status;
  }

  void ResumeCompaction() {
    reserve_.Take();
    nearly_full_ = !db_->EnableAutoCompaction({db_->DefaultColumnFamily()}).ok();
  }

  rocksdb::Status Apply(const Batch& batch, bool hints) {
    encoded_.Clear();
    for (const Batch::Change& change : batch.changes) {
      rocksdb::Status status;
      if (change.kind == Batch::Kind::kPut) {
        status = encoded_.Put(change.key, change.value);
      } else if (change.kind == Batch::Kind::kErase) {
        status = encoded_.Delete(change.key);
      } else if (ErasesRange(change)) {
        status = encoded_.DeleteRange(change.key, change.value);
      }
      if (!status.ok()) return status;
    }
    use_hints_ = hints;
    return db_->Write({}, &encoded_);
  }

  // Erasing is how a full disk is emptied, so it may use the reserve.
  rocksdb::Status ApplyAndReclaim(const Batch& batch) {
    const bool urgent = reserve_.IsDiskNearlyFull();
    if (urgent) reserve_.Release();
    rocksdb::Status status = Apply(batch, /*hints=*/false);
    for (const Batch::Change& change : batch.changes) {
      if (!status.ok() || !ErasesRange(change)) continue;
      if (urgent) {
        reclaimer_->Now(change.key, change.value);
      } else {
        reclaimer_->Later(change.key, change.value);
      }
    }
    if (urgent) reserve_.Take();
    return status;
  }

  void OnSynced(Result<Position> synced) {
    if (!synced) {
      synced = RecordFailure(Fail(Code::kStorage, "cannot sync the store in {}: {}; check the disk",
                                  options_.folder.native(), synced.error().message));
    }
    if (options_.on_synced) options_.on_synced(std::move(synced));
  }

  Error Explain(std::string_view action, const rocksdb::Status& status) const {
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

  Error RecordFailure(const Error& error) {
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
  LogLayer layer_;
  Reserve reserve_;
  uint32_t epoch_ = 0;
  bool nearly_full_ = false;  // When it was opened, and ever since.
  bool use_hints_ = false;
  rocksdb::WriteBatch encoded_;  // Kept for its buffer.

  std::atomic<bool> failed_ = false;
  std::mutex failure_mutex_;
  Error failure_;

  std::unique_ptr<rocksdb::DB> db_;
  std::optional<Reclaimer> reclaimer_;
  std::optional<Syncer> syncer_;
};

}  // namespace

Result<std::unique_ptr<Database>> Database::Open(Options options) {
  BH_ASSIGN(Fd lock, LockFolder(options.folder));
  BH_ASSIGN(const uint32_t last_epoch, ReadStamps(options.folder));
  BH_ASSIGN(auto marks, SyncMarks::Verify(options.folder));
  BH_ASSIGN(Reserve reserve, Reserve::Open(options.folder));
  auto database = std::make_unique<RocksDatabase>(std::move(options), std::move(lock),
                                                  std::move(marks), std::move(reserve));
  BH_TRY(database->Start(last_epoch + 1));
  return database;
}

}  // namespace bulkhead::storage
