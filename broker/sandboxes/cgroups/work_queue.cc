#include "broker/sandboxes/cgroups/work_queue.h"

namespace bulkhead::cgroups {

WorkQueue::WorkQueue(Loop& loop, size_t width)
    : state_(std::make_shared<State>(State{loop, width})) {}

void WorkQueue::Push(Job job) {
  state_->waiting.push_back(std::move(job));
  Advance(state_);
}

void WorkQueue::Advance(const std::shared_ptr<State>& state) {
  if (state->room == 0 || state->waiting.empty()) return;
  --state->room;
  Job job = std::move(state->waiting.front());
  state->waiting.pop_front();
  state->loop.Offload(std::move(job.work), [state, done = std::move(job.done)] {
    ++state->room;
    Advance(state);
    done();
  });
}

}  // namespace bulkhead::cgroups
