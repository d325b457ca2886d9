#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>

namespace boost::asio {
class io_context;
}  // namespace boost::asio

namespace bulkhead {

namespace asio = boost::asio;

// The broker's one event loop, and the threads that do its blocking work. Every callback runs on
// the loop.
class Loop {
 public:
  Loop();
  ~Loop();

  asio::io_context& context();

  // Runs until Stop, then waits for blocking work that has begun.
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

  // Runs `work` on another thread and then `done` on the loop. Both are destroyed on the loop.
  void Offload(std::function<void()> work, std::function<void()> done);

 private:
  struct State;
  std::unique_ptr<State> state_;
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
  // Reads once there is something, which is cheaper than waiting and then reading. `done` is given
  // the count, which is 0 at the end or on an error. `space` must last as long as the watch.
  void Read(std::span<char> space, std::function<void(size_t)> done);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace bulkhead
