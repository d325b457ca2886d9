#include "storage/rocks/syncer.h"

#include <pthread.h>

namespace bulkhead::storage {
namespace {

// Half of the second within which a write is promised to be synced.
constexpr std::chrono::milliseconds kPeriod{500};

}  // namespace

Syncer::Syncer(Sync sync, Report report)
    : sync_(std::move(sync)), report_(std::move(report)), thread_([this] { Run(); }) {}

Syncer::~Syncer() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

Position Syncer::Wrote() {
  // The thread sets asleep_ and then reads written_, so one of the two sees the other's change.
  const Position position = ++written_;
  if (asleep_) {
    {
      const std::lock_guard lock(mutex_);
      asleep_ = false;
    }
    wake_.notify_one();
  }
  return position;
}

void Syncer::Request() {
  {
    const std::lock_guard lock(mutex_);
    if (requested_ == written_) return;
    requested_ = written_;
  }
  wake_.notify_one();
}

void Syncer::Run() {
  pthread_setname_np(pthread_self(), "store-sync");
  for (Position synced = 0; AwaitWork(synced);) {
    synced = written_;
    if (const Result<void> result = sync_(); !result) {
      report_(result.error());
      return;
    }
    report_(synced);
  }
}

bool Syncer::AwaitWork(Position synced) {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait_for(lock, kPeriod, [&] { return stopping_ || requested_ > synced; });
    if (stopping_ || written_ > synced) return !stopping_;
    asleep_ = true;
    wake_.wait(lock, [&] { return stopping_ || written_ > synced; });
    asleep_ = false;
  }
}

}  // namespace bulkhead::storage
