#pragma once

// The database as the loop uses it: it says when writes are on disk, and when it has failed.

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "broker/loop/loop.h"
#include "storage/database.h"

namespace bulkhead::sessions {

class Store {
 public:
  // `on_failure` runs on a later turn of the loop than the failure, once for each opening.
  Store(Loop& loop, storage::Database::Options options, std::function<void()> on_failure)
      : loop_(loop), options_(std::move(options)), on_failure_(std::move(on_failure)) {}

  // Nothing may still be using the view of an earlier opening.
  Result<void> Open();
  void Close() { database_.reset(); }

  // Why the store cannot be used until it is opened again.
  const std::optional<Error>& failure() const { return failure_; }
  const storage::View& view() const { return *database_; }
  uint32_t epoch() const { return database_->epoch(); }

  Result<void> Write(const storage::Batch& batch);
  Result<storage::FrozenRange> Freeze(std::string_view from, std::string_view until) {
    return database_->Freeze(from, until);
  }
  void PrepareToErase() {
    if (!failure_) database_->PrepareToErase();
  }

  bool IsSynced() const { return !failure_ && synced_ == database_->written(); }
  // Calls `done`, in order and perhaps at once, when all that has been written is on disk.
  void AfterSync(std::function<void(Result<void>)> done);
  Task<Result<void>> Sync();  // The same, to await.

 private:
  void NoteSync(const Result<storage::Position>& position);
  void NoteFailure(const Error& error);

  Loop& loop_;
  storage::Database::Options options_;
  std::function<void()> on_failure_;
  std::unique_ptr<storage::Database> database_;
  std::optional<Error> failure_;
  uint64_t openings_ = 0;
  storage::Position synced_ = 0;
  std::deque<std::pair<storage::Position, std::function<void(Result<void>)>>> waiting_;
};

}  // namespace bulkhead::sessions
