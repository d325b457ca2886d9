#pragma once

// Coroutines that run on the broker's loop, and what they wait for. Nothing here is thread-safe.
//
//   Task<Result<Size>> Cache::Measure(Path folder) {
//     BH_CO_TRY(co_await Download(folder));
//     auto measure = [folder] { return SizeOf(folder); };
//     co_return co_await loop_.Offload(std::move(measure));
//   }
//
// A coroutine takes its parameters by value, unless its caller awaits it at once or what they refer
// to outlives its TaskGroup. It is never a lambda with captures, which would die before it does.
// g++ 12 destroys twice the members of a lambda or an aggregate that is built inside a co_await
// expression, even as a default argument, and miscompiles `?:` there. So give such values a name on
// an earlier line; scripts/check-awaits looks for those that are written out.

#include <coroutine>
#include <cstddef>
#include <exception>
#include <list>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/result.h"

// BH_TRY and BH_ASSIGN for a coroutine: BH_CO_ASSIGN(Fd socket, co_await Dial(port));
#define BH_CO_TRY(expression) BH_CO_TRY_(BH_JOIN(tried_, __LINE__), expression)
#define BH_CO_TRY_(result, expression)     \
  do {                                     \
    const auto result = (expression);      \
    if (!result) co_return result.error(); \
  } while (false)
#define BH_CO_ASSIGN(target, expression) \
  BH_CO_ASSIGN_(BH_JOIN(result_, __LINE__), target, expression)
#define BH_CO_ASSIGN_(result, target, expression) \
  auto result = (expression);                     \
  if (!result) co_return result.error();          \
  target = std::move(*result)

namespace bulkhead {

class TaskGroup;
template <class T = void>
class Promise;

namespace task_internal {

template <class T>
using Storable = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

// One spawned task, with the tasks that it is awaiting. Control passes between their frames through
// the loop in Run. Symmetric transfer would grow the stack wherever g++ makes no tail calls.
struct CallStack : std::enable_shared_from_this<CallStack> {
  ~CallStack() { bottom.destroy(); }
  // Returns once the top frame waits for an AsyncEvent. The caller must own a reference meanwhile.
  void Run();

  std::coroutine_handle<> bottom;
  std::coroutine_handle<> top;
  bool is_waiting = false;
  TaskGroup* group = nullptr;  // Null once it is cancelled.
  std::list<std::shared_ptr<CallStack>>::iterator place;
};

struct TaskFrame {
  std::suspend_always initial_suspend() noexcept { return {}; }
  std::suspend_always final_suspend() noexcept {
    stack->top = caller;
    return {};
  }
  void unhandled_exception() noexcept { std::terminate(); }

  CallStack* stack = nullptr;
  std::coroutine_handle<> caller;
};

template <class T>
struct ReturningTaskFrame : TaskFrame {
  void return_value(T returned) { value.emplace(std::move(returned)); }
  T Take() { return std::move(*value); }

  std::optional<T> value;
};

template <>
struct ReturningTaskFrame<void> : TaskFrame {
  void return_void() {}
  void Take() {}
};

}  // namespace task_internal

// A coroutine's result. The coroutine starts when it is awaited, once, or given to a TaskGroup.
template <class T = void>
class [[nodiscard]] Task {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): the language looks for this name.
  struct promise_type : task_internal::ReturningTaskFrame<T> {
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  template <class Caller>
  void await_suspend(std::coroutine_handle<Caller> caller) {
    handle_.promise().caller = caller;
    handle_.promise().stack = caller.promise().stack;
    handle_.promise().stack->top = handle_;
  }
  T await_resume() { return handle_.promise().Take(); }

 private:
  friend class TaskGroup;
  using Handle = std::coroutine_handle<promise_type>;

  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// Something that coroutines wait for. They are resumed in the order in which they came, inside the
// call that wakes them, as callbacks would be, and may destroy the event. Those that still wait
// when it is destroyed are never resumed.
class AsyncEvent {
 public:
  struct [[nodiscard]] Awaiter {
    bool await_ready() const { return event->is_set_; }
    template <class Caller>
    void await_suspend(std::coroutine_handle<Caller> caller) const {
      event->Add(*caller.promise().stack);
    }
    void await_resume() const {}

    AsyncEvent* event;
  };

  // Does not suspend while the event is set.
  Awaiter Wait() { return {this}; }

  // Wakes all that wait. The event stays set until Reset.
  void Set();
  void Reset() { is_set_ = false; }
  bool is_set() const { return is_set_; }

  // These wake without setting, as in `while (!IsReady()) co_await changed.Wait();`.
  void NotifyAll();
  bool NotifyOne();  // Returns false if there was none to wake.
  bool has_waiters() const { return !waiting_.empty(); }  // Cancelled ones may still count.

 private:
  void Add(task_internal::CallStack& stack);

  std::vector<std::weak_ptr<task_internal::CallStack>> waiting_;
  bool is_set_ = false;
};

// Owns coroutines that nobody awaits. Destroying the group cancels them, so make it the last member
// of the object that they use.
//
// A cancelled coroutine is destroyed where it is suspended: its locals' destructors run, and none
// of its other code. One that is running at the time, as when it destroys its own group, goes on to
// its next suspension or co_return and is destroyed there, without resuming its callers. As after
// `delete this`, neither it nor the destructors of its locals may then use the group's owner.
class TaskGroup {
 public:
  TaskGroup() = default;
  TaskGroup(const TaskGroup&) = delete;
  TaskGroup& operator=(const TaskGroup&) = delete;
  ~TaskGroup() { Cancel(); }

  // Runs `task` until it first has to wait.
  void Spawn(Task<> task);
  // The same, for a task that must go on even if the coroutine that awaits its result is cancelled.
  template <class T>
  Promise<T> Start(Task<T> task);
  // Cancels all its coroutines. The group can be used again.
  void Cancel();
  // Waits until it has none.
  Task<> Join();
  bool empty() const { return stacks_.empty(); }

 private:
  friend struct task_internal::CallStack;

  std::list<std::shared_ptr<task_internal::CallStack>> stacks_;
  AsyncEvent emptied_;
};

// A value that a callback or another coroutine supplies, and one coroutine awaits. Copies share the
// value, so setting it is safe after that coroutine has been cancelled.
//
//   const Promise<Result<Fd>> connected;
//   box.Connect(connected);  // It serves as the callback.
//   Result<Fd> socket = co_await connected;
template <class T>
class Promise {
  using Value = task_internal::Storable<T>;

 public:
  // Only the first value counts, so a timer can race with the real source.
  void Set(Value value) const {
    if (is_set()) return;
    state_->value.emplace(std::move(value));
    state_->supplied.Set();
  }
  void Set() const requires std::is_void_v<T> { Set({}); }
  template <class... Values>
  void operator()(Values&&... values) const {
    Set(std::forward<Values>(values)...);
  }
  bool is_set() const { return state_->supplied.is_set(); }

  // Waits without taking the value.
  AsyncEvent::Awaiter Ready() const { return state_->supplied.Wait(); }
  // Moves the value out, once it is set.
  T Take() const { return static_cast<T>(std::move(*state_->value)); }

  bool await_ready() const { return is_set(); }
  template <class Caller>
  void await_suspend(std::coroutine_handle<Caller> caller) const {
    Ready().await_suspend(caller);
  }
  T await_resume() const { return Take(); }

 private:
  struct State {
    std::optional<Value> value;
    AsyncEvent supplied;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

namespace task_internal {

template <class T, class Value>
Task<> Supply(Task<T> task, Promise<Value> promise) {
  if constexpr (std::is_void_v<T>) {
    co_await std::move(task);
    promise.Set(std::monostate());
  } else {
    T value = co_await std::move(task);
    promise.Set(std::move(value));
  }
}

template <class Value>
Task<> SupplyNothing(AsyncEvent& event, Promise<std::optional<Value>> promise) {
  co_await event.Wait();
  promise.Set(std::nullopt);
}

}  // namespace task_internal

template <class T>
Promise<T> TaskGroup::Start(Task<T> task) {
  Promise<T> result;
  Spawn(task_internal::Supply(std::move(task), result));
  return result;
}

// A Promise that already has its value.
template <class T>
Promise<T> Supplied(T value) {
  Promise<T> promise;
  promise.Set(std::move(value));
  return promise;
}

// Gives the result of `task`, unless `event` comes first. Then it cancels `task` and gives nothing.
template <class T>
Task<std::optional<task_internal::Storable<T>>> Unless(AsyncEvent& event, Task<T> task) {
  const Promise<std::optional<task_internal::Storable<T>>> first;
  TaskGroup race;
  race.Spawn(task_internal::SupplyNothing(event, first));
  if (!first.is_set()) race.Spawn(task_internal::Supply(std::move(task), first));
  co_return co_await first;
}

// Lets `count` coroutines at a time hold a permit, in the order in which they asked.
class Semaphore {
  struct State;

 public:
  // Destroying it resumes the next in line. It may outlive the semaphore.
  class Permit {
   public:
    explicit Permit(std::shared_ptr<State> state) : state_(std::move(state)) {}
    Permit(Permit&&) noexcept = default;
    ~Permit();

   private:
    std::shared_ptr<State> state_;
  };

  explicit Semaphore(size_t count);

  Task<Permit> Acquire();
  // Whether no permit is held or waited for.
  bool is_idle() const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace bulkhead
