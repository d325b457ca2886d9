#include "broker/sessions/store.h"

namespace bulkhead::sessions {

Result<void> Store::Open() {
  database_.reset();
  storage::Database::Options options = options_;
  options.on_synced = [this, opening = ++openings_](Result<storage::Position> position) {
    loop_.Post([this, opening, position = std::move(position)] {
      if (opening == openings_) NoteSync(position);
    });
  };
  auto opened = storage::Database::Open(std::move(options));
  if (!opened) return *(failure_ = opened.error());
  database_ = std::move(*opened);
  synced_ = database_->written();
  failure_.reset();
  return {};
}

Result<void> Store::Write(const storage::Batch& batch) {
  if (!failure_ && !batch.changes.empty()) {
    if (const auto written = database_->Write(batch); !written) NoteFailure(written.error());
  }
  if (failure_) return *failure_;
  return {};
}

void Store::AfterSync(std::function<void(Result<void>)> done) {
  if (failure_) return done(*failure_);
  if (IsSynced() && waiting_.empty()) return done({});
  waiting_.emplace_back(database_->written(), std::move(done));
  database_->RequestSync();
}

Task<Result<void>> Store::Sync() {
  const Promise<Result<void>> synced;
  AfterSync(synced);
  co_return co_await synced;
}

void Store::NoteSync(const Result<storage::Position>& position) {
  if (!position) return NoteFailure(position.error());
  synced_ = *position;
  while (!failure_ && !waiting_.empty() && waiting_.front().first <= synced_) {
    const auto done = std::move(waiting_.front().second);
    waiting_.pop_front();
    done({});
  }
}

void Store::NoteFailure(const Error& error) {
  if (failure_) return;
  failure_ = error;
  loop_.Post([this, error] {
    on_failure_();
    for (const auto& [position, done] : std::exchange(waiting_, {})) done(error);
  });
}

}  // namespace bulkhead::sessions
