#include "broker/loop/task.h"

namespace bulkhead {

void task_internal::CallStack::Run() {
  is_waiting = false;
  while (group != nullptr && top && !is_waiting) top.resume();
  if (group == nullptr || top) return;
  TaskGroup& owner = *std::exchange(group, nullptr);
  owner.stacks_.erase(place);
  if (owner.empty()) owner.emptied_.NotifyAll();
}

void AsyncEvent::Add(task_internal::CallStack& stack) {
  // Cancelled coroutines would otherwise pile up in an event that never happens.
  if (waiting_.size() == waiting_.capacity()) {
    std::erase_if(waiting_, [](const auto& waiter) { return waiter.expired(); });
  }
  stack.is_waiting = true;
  waiting_.push_back(stack.weak_from_this());
}

void AsyncEvent::Set() {
  is_set_ = true;
  NotifyAll();
}

void AsyncEvent::NotifyAll() {
  for (const auto& waiter : std::exchange(waiting_, {})) {
    if (const auto stack = waiter.lock()) stack->Run();
  }
}

bool AsyncEvent::NotifyOne() {
  while (!waiting_.empty()) {
    const auto stack = waiting_.front().lock();
    waiting_.erase(waiting_.begin());
    if (!stack || stack->group == nullptr) continue;
    stack->Run();
    return true;
  }
  return false;
}

void TaskGroup::Spawn(Task<> task) {
  const auto stack = std::make_shared<task_internal::CallStack>();
  task.handle_.promise().stack = stack.get();
  stack->bottom = stack->top = std::exchange(task.handle_, nullptr);
  stack->group = this;
  stack->place = stacks_.insert(stacks_.end(), stack);
  stack->Run();
}

void TaskGroup::Cancel() {
  // The destructors of one coroutine's locals may wake another, or spawn one.
  while (!empty()) {
    const auto cancelled = std::exchange(stacks_, {});
    for (const auto& stack : cancelled) stack->group = nullptr;
  }
  emptied_.NotifyAll();
}

Task<> TaskGroup::Join() {
  if (!empty()) co_await emptied_.Wait();
}

struct Semaphore::State {
  size_t count = 0;
  size_t held = 0;
  bool is_handing_on = false;  // Keeps a line of short holders from nesting on the stack.
  AsyncEvent freed;
};

Semaphore::Semaphore(size_t count) : state_(std::make_shared<State>(State{count})) {}

Task<Semaphore::Permit> Semaphore::Acquire() {
  std::shared_ptr<State> state = state_;
  if (state->held == state->count || state->freed.has_waiters()) co_await state->freed.Wait();
  ++state->held;
  co_return Permit(std::move(state));
}

bool Semaphore::is_idle() const { return state_->held == 0 && !state_->freed.has_waiters(); }

Semaphore::Permit::~Permit() {
  if (!state_) return;
  --state_->held;
  if (std::exchange(state_->is_handing_on, true)) return;
  while (state_->held < state_->count && state_->freed.NotifyOne()) {
  }
  state_->is_handing_on = false;
}

}  // namespace bulkhead
