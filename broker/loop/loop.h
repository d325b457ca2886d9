#pragma once

// The broker's one event loop, its timers and descriptor watches, and the threads that do its
// blocking work. Every callback and coroutine runs on the loop.

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "base/result.h"
#include "broker/loop/offloaded.h"
#include "broker/loop/task.h"

namespace boost::asio {
class io_context;
}  // namespace boost::asio

namespace bulkhead {

namespace asio = boost::asio;

class Loop {
 public:
  Loop();
  ~Loop();  // Waits for the threads of OffloadLong.

  asio::io_context& context();

  // Runs until Stop, then waits for the work that Offload was given.
  void Run();
  void Stop();

  // Runs `task` soon. The one member that any thread may call.
  void Post(std::function<void()> task);

  // The same for bulk work, on the loop only. All that is ready goes ahead of each such task.
  enum class Place { kFirst, kLast };  // Among the bulk work.
  void PostBehind(std::function<void()> task, Place place = Place::kLast);
  // Has PostBehind's tasks stand back for a moment. A light call mostly leads to another, such as
  // its reply, which would wait for a whole task, and for a core.
  void ExpectFollowUpCall();

  Task<> Sleep(std::chrono::milliseconds delay);
  // Lets all that is ready go first.
  Task<> Yield();

  // Starts `work` on one of a few shared threads. Awaiting the result is optional; offloaded.h has
  // the rules for what `work` may use.
  template <class Work>
  auto Offload(Work work) {
    auto job = std::make_shared<task_internal::OffloadJobFor<Work>>(std::move(work));
    Submit(job);
    return job->Handle();
  }

  // The same on a thread of its own, for work that may take minutes or wait for a stranger, and so
  // would starve the shared threads. `work` returns a Result, since a thread may not be had.
  template <class Work>
  auto OffloadLong(Work work) {
    auto job = std::make_shared<task_internal::OffloadJobFor<Work>>(std::move(work));
    if (const Result<void> started = StartThread(job); !started) job->Abandon(started.error());
    return job->Handle();
  }

 private:
  friend class WorkQueue;
  struct State;

  void Submit(std::shared_ptr<task_internal::OffloadJob> job);
  Result<void> StartThread(std::shared_ptr<task_internal::OffloadJob> job);

  std::unique_ptr<State> state_;
};

// Loop::Offload, in order and no more than `width` at a time, so that a thousand lives cannot take
// every thread. Work that was added is done even if the queue is destroyed. A copy is the same
// queue.
class WorkQueue {
 public:
  WorkQueue(Loop& loop, size_t width);

  template <class Work>
  auto Offload(Work work) const {
    auto job = std::make_shared<task_internal::OffloadJobFor<Work>>(std::move(work));
    Add(job);
    return job->Handle();
  }

 private:
  struct State;

  void Add(std::shared_ptr<task_internal::OffloadJob> job) const;

  std::shared_ptr<State> state_;
};

// A one-shot timer. Its callback never runs after Cancel, another Set or destruction.
class Timer {
 public:
  explicit Timer(Loop& loop);
  ~Timer();

  void Set(std::chrono::milliseconds delay, std::function<void()> callback);
  void Cancel();
  bool armed() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Waits for a descriptor that it does not own, and must be destroyed before that is closed. A
// callback runs once, and never after destruction.
class Watch {
 public:
  Watch(Loop& loop, int fd);
  ~Watch();

  void WhenReadable(std::function<void()> callback);
  void WhenWritable(std::function<void()> callback);
  Task<> Readable();
  Task<> Writable();
  // Reads once there is something, which is cheaper than waiting and then reading. `done` is given
  // the count, which is 0 at the end or on an error. `space` must last as long as the watch.
  void Read(std::span<char> space, std::function<void(size_t)> done);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace bulkhead
