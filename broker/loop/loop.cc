#include "broker/loop/loop.h"

#include "broker/loop/asio.h"

#include <poll.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/thread_pool.hpp>
#include <deque>
#include <list>
#include <system_error>
#include <thread>

#include "base/format.h"

namespace bulkhead {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kFollowUpTime{200};
constexpr std::chrono::milliseconds kMostPatience{10};

// More threads than cores, since they mostly wait for the disk.
constexpr size_t kWorkerThreads = 6;

}  // namespace

struct Loop::State {
  // Posted twice, since what the next poll finds is queued behind the first handler.
  void RunBehindSoon() {
    asio::post(context, [this] { asio::post(context, [this] { RunBehind(); }); });
  }
  void RunBehind() {
    const auto start = Clock::now();
    if (const auto pause = std::min(follow_up_due - start, patience); pause > Clock::duration()) {
      patience -= pause;
      pauser.expires_after(pause);
      return pauser.async_wait([this](auto /*error*/) { RunBehind(); });
    }
    const std::function<void()> task = std::move(behind.front());
    behind.pop_front();
    task();
    patience = std::min<Clock::duration>(patience + (Clock::now() - start), kMostPatience);
    is_behind_due = !behind.empty();
    if (is_behind_due) RunBehindSoon();
  }

  asio::io_context context{1};
  asio::thread_pool workers{kWorkerThreads};
  std::list<std::jthread> long_workers;
  std::deque<std::function<void()>> behind;
  bool is_behind_due = false;
  asio::steady_timer pauser{context};
  Clock::time_point follow_up_due;
  Clock::duration patience{};  // Earned by running, so bulk work keeps half of the loop's time.
};

Loop::Loop() : state_(std::make_unique<State>()) {}
Loop::~Loop() = default;

asio::io_context& Loop::context() { return state_->context; }

void Loop::Run() {
  const auto guard = asio::make_work_guard(state_->context);
  state_->context.run();
  state_->workers.join();
}

void Loop::Stop() { state_->context.stop(); }

void Loop::Post(std::function<void()> task) { asio::post(state_->context, std::move(task)); }

void Loop::PostBehind(std::function<void()> task, Place place) {
  auto& behind = state_->behind;
  behind.insert(place == Place::kFirst ? behind.begin() : behind.end(), std::move(task));
  if (!std::exchange(state_->is_behind_due, true)) state_->RunBehindSoon();
}

void Loop::ExpectFollowUpCall() { state_->follow_up_due = Clock::now() + kFollowUpTime; }

Task<> Loop::Sleep(std::chrono::milliseconds delay) {
  AsyncEvent due;
  Timer timer(*this);
  timer.Set(delay, [&due] { due.Set(); });
  co_await due.Wait();
}

Task<> Loop::Yield() {
  const Promise<> turn;
  Post(turn);
  co_await turn;
}

void Loop::Submit(std::shared_ptr<task_internal::OffloadJob> job) {
  asio::post(state_->workers, [&context = state_->context, job = std::move(job)]() mutable {
    job->Run();
    asio::post(context, [job = std::move(job)] { job->Finish(); });
  });
}

Result<void> Loop::StartThread(std::shared_ptr<task_internal::OffloadJob> job) {
  State& state = *state_;
  const auto thread = state.long_workers.emplace(state.long_workers.end());
  try {
    *thread = std::jthread([&state, thread, job = std::move(job)]() mutable {
      job->Run();
      asio::post(state.context, [&state, thread, job = std::move(job)] {
        state.long_workers.erase(thread);
        job->Finish();
      });
    });
  } catch (const std::system_error& error) {
    state.long_workers.erase(thread);
    return SystemError(error.code().value(), "cannot start a thread");
  }
  return {};
}

struct WorkQueue::State {
  // Holds one of the queue's places until its job has run.
  struct QueuedJob final : task_internal::OffloadJob {
    QueuedJob(std::shared_ptr<State> queue, std::shared_ptr<OffloadJob> job)
        : queue(std::move(queue)), job(std::move(job)) {}
    void Run() override { job->Run(); }
    void Finish() override {
      ++queue->room;
      Advance(queue);
      job->Finish();
    }

    std::shared_ptr<State> queue;
    std::shared_ptr<OffloadJob> job;
  };

  static void Advance(const std::shared_ptr<State>& queue) {
    if (queue->room == 0 || queue->waiting.empty()) return;
    --queue->room;
    queue->loop.Submit(std::make_shared<QueuedJob>(queue, std::move(queue->waiting.front())));
    queue->waiting.pop_front();
  }

  Loop& loop;
  size_t room;
  std::deque<std::shared_ptr<task_internal::OffloadJob>> waiting;
};

WorkQueue::WorkQueue(Loop& loop, size_t width)
    : state_(std::make_shared<State>(State{loop, width})) {}

void WorkQueue::Add(std::shared_ptr<task_internal::OffloadJob> job) const {
  state_->waiting.push_back(std::move(job));
  State::Advance(state_);
}

struct Timer::State {
  explicit State(asio::io_context& context) : timer(context) {}

  asio::steady_timer timer;
  std::function<void()> callback;
  uint64_t setting = 0;  // Tells a wait that had already completed when it was cancelled.
};

Timer::Timer(Loop& loop) : state_(std::make_shared<State>(loop.context())) {}
Timer::~Timer() { Cancel(); }

void Timer::Set(std::chrono::milliseconds delay, std::function<void()> callback) {
  constexpr std::chrono::milliseconds kLongest = std::chrono::years(100);
  state_->callback = std::move(callback);
  auto due = [state = state_, setting = ++state_->setting](auto... /*error*/) {
    if (state->setting == setting) std::exchange(state->callback, nullptr)();
  };
  if (delay.count() <= 0) {  // Spares two system calls and an interrupt.
    state_->timer.cancel();
    return asio::post(state_->timer.get_executor(), std::move(due));
  }
  state_->timer.expires_after(std::min(delay, kLongest));
  state_->timer.async_wait(std::move(due));
}

void Timer::Cancel() {
  ++state_->setting;
  state_->timer.cancel();
  state_->callback = nullptr;
}

bool Timer::armed() const { return state_->callback != nullptr; }

struct Watch::State : std::enable_shared_from_this<State> {
  State(asio::io_context& context, int fd) : descriptor(context, fd) {}

  void Wait(int16_t event, std::function<void()> callback) {
    using Base = asio::posix::descriptor_base;
    auto woken = [self = shared_from_this(), event, callback = std::move(callback)](auto) mutable {
      if (!self->descriptor.is_open()) return;
      self->IsGenuine(event) ? callback() : self->Wait(event, std::move(callback));
    };
    descriptor.async_wait(event == POLLIN ? Base::wait_read : Base::wait_write, std::move(woken));
  }

  // Asio reuses its record of a descriptor even while an event for the last owner is queued, and
  // then wakes the new one. That would pass for the death of a process. Only a first wake-up can be
  // such an event, so later ones cost no system call.
  bool IsGenuine(int16_t event) {
    pollfd wanted{.fd = descriptor.native_handle(), .events = event};
    if ((confirmed & event) == 0 && poll(&wanted, 1, 0) <= 0) return false;
    confirmed |= event;
    return true;
  }

  asio::posix::stream_descriptor descriptor;
  int confirmed = 0;
};

Watch::Watch(Loop& loop, int fd) : state_(std::make_shared<State>(loop.context(), fd)) {}
Watch::~Watch() { state_->descriptor.release(); }

void Watch::WhenReadable(std::function<void()> callback) {
  state_->Wait(POLLIN, std::move(callback));
}

Task<> Watch::Readable() {
  const Promise<> readable;
  WhenReadable(readable);
  co_await readable;
}

Task<> Watch::Writable() {
  const Promise<> writable;
  WhenWritable(writable);
  co_await writable;
}

void Watch::Read(std::span<char> space, std::function<void(size_t)> done) {
  auto finished = [state = state_, done = std::move(done)](auto /*error*/, size_t count) {
    if (state->descriptor.is_open()) done(count);
  };
  state_->descriptor.async_read_some(asio::buffer(space.data(), space.size()), std::move(finished));
}

void Watch::WhenWritable(std::function<void()> callback) {
  state_->Wait(POLLOUT, std::move(callback));
}

}  // namespace bulkhead
