#include "broker/loop.h"

#include "broker/asio.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/thread_pool.hpp>

namespace bulkhead {
namespace {

// More threads than cores, since they mostly wait for the disk.
constexpr size_t kWorkerThreads = 6;

}  // namespace

struct Loop::State {
  asio::io_context context{1};
  asio::thread_pool workers{kWorkerThreads};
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

void Loop::Offload(std::function<void()> work, std::function<void()> done) {
  asio::post(state_->workers, [this, work = std::move(work), done = std::move(done)]() mutable {
    work();
    asio::post(state_->context, [work = std::move(work), done = std::move(done)] { done(); });
  });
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
  state_->timer.expires_after(std::min(delay, kLongest));
  state_->timer.async_wait([state = state_, setting = ++state_->setting](auto /*error*/) {
    if (state->setting == setting) std::exchange(state->callback, nullptr)();
  });
}

void Timer::Cancel() {
  ++state_->setting;
  state_->timer.cancel();
  state_->callback = nullptr;
}

bool Timer::armed() const { return state_->callback != nullptr; }

struct Watch::State : std::enable_shared_from_this<State> {
  State(asio::io_context& context, int fd) : descriptor(context, fd) {}

  void Wait(asio::posix::descriptor_base::wait_type type, std::function<void()> callback) {
    descriptor.async_wait(type, [self = shared_from_this(), callback = std::move(callback)](auto) {
      if (self->descriptor.is_open()) callback();
    });
  }

  asio::posix::stream_descriptor descriptor;
};

Watch::Watch(Loop& loop, int fd) : state_(std::make_shared<State>(loop.context(), fd)) {}
Watch::~Watch() { state_->descriptor.release(); }

void Watch::WhenReadable(std::function<void()> callback) {
  state_->Wait(asio::posix::descriptor_base::wait_read, std::move(callback));
}

void Watch::WhenWritable(std::function<void()> callback) {
  state_->Wait(asio::posix::descriptor_base::wait_write, std::move(callback));
}

}  // namespace bulkhead
