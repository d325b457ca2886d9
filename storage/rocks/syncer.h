#pragma once

// The thread that syncs the write-ahead log.

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "storage/database.h"

namespace bulkhead::storage {

// While there are writes, syncs twice a second and whenever it is asked to; otherwise it sleeps.
// The thread ends after a failure. Only one other thread may call the methods.
class Syncer {
 public:
  using Sync = std::function<Result<void>()>;
  using Report = std::function<void(Result<Position>)>;

  // Both are called on the sync thread.
  Syncer(Sync sync, Report report);
  // Waits for a sync that is under way, and starts none.
  ~Syncer();

  // Counts a write that has returned. Only the first after a quiet spell wakes the thread.
  Position Wrote();
  Position written() const { return written_; }

  void Request();

 private:
  void Run();
  // Returns false when it is time to stop.
  bool AwaitWork(Position synced);

  const Sync sync_;
  const Report report_;
  std::atomic<Position> written_ = 0;
  std::atomic<bool> asleep_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  Position requested_ = 0;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace bulkhead::storage
