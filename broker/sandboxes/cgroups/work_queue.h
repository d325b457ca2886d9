#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>

#include "broker/loop/loop.h"

namespace bulkhead::cgroups {

// Loop::Offload, in order and no more than `width` at a time, so that a thousand lives cannot take
// every thread. Work that was added is done even if the lane is destroyed. A copy is the same lane.
class WorkQueue {
 public:
  WorkQueue(Loop& loop, size_t width);

  // `done` gets what `work` returns.
  template <class Work, class Done>
  void Add(Work work, Done done) {
    auto result = std::make_shared<decltype(work())>();
    Push({[result, work = std::move(work)] { *result = work(); },
          [result, done = std::move(done)] { done(std::move(*result)); }});
  }

 private:
  struct Job {
    std::function<void()> work;
    std::function<void()> done;
  };
  struct State {
    Loop& loop;
    size_t room;
    std::deque<Job> waiting;
  };

  void Push(Job job);
  static void Advance(const std::shared_ptr<State>& state);

  std::shared_ptr<State> state_;
};

}  // namespace bulkhead::cgroups
