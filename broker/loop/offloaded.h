#pragma once

// The result of work that runs off the loop, from Loop::Offload, Loop::OffloadLong or a WorkQueue.
//
// The work starts without being awaited, and runs to its end even if the coroutine that awaits it
// is cancelled. So it must own what it uses, by capturing values and shared pointers, unless that
// coroutine's group is sure to outlive it. Work that takes a std::stop_token is asked to stop when
// its Offloaded is destroyed. The work, and a result that nobody takes, are destroyed on the loop.

#include <optional>
#include <stop_token>
#include <type_traits>
#include <utility>

#include "base/result.h"
#include "broker/loop/task.h"

namespace bulkhead {

template <class T>
class Offloaded : public Promise<T> {
 public:
  Offloaded(Promise<T> result, std::stop_source stop)
      : Promise<T>(std::move(result)), stop_(std::move(stop)) {}
  Offloaded(Offloaded&&) noexcept = default;
  ~Offloaded() { RequestStop(); }

  // The result still comes, once the work has returned.
  void RequestStop() { stop_.request_stop(); }

 private:
  std::stop_source stop_;
};

namespace task_internal {

class OffloadJob {
 public:
  virtual ~OffloadJob() = default;
  virtual void Run() = 0;     // Off the loop.
  virtual void Finish() = 0;  // On the loop, afterwards.
};

template <class Work>
class OffloadJobFor final : public OffloadJob {
  static constexpr bool kCanStop = std::is_invocable_v<Work&, std::stop_token>;
  using T = typename std::conditional_t<kCanStop, std::invoke_result<Work&, std::stop_token>,
                                        std::invoke_result<Work&>>::type;

 public:
  explicit OffloadJobFor(Work work) : work_(std::move(work)) {}

  Offloaded<T> Handle() const { return {promise_, stop_}; }
  void Abandon(const Error& why) { promise_.Set(why); }

  void Run() override {
    if constexpr (std::is_void_v<T>) {
      Call();
      value_.emplace();
    } else {
      value_.emplace(Call());
    }
  }

  void Finish() override {
    work_.reset();
    promise_.Set(std::move(*value_));
  }

 private:
  T Call() {
    if constexpr (kCanStop) {
      return (*work_)(stop_.get_token());
    } else {
      return (*work_)();
    }
  }

  std::optional<Work> work_;
  std::optional<Storable<T>> value_;
  std::stop_source stop_ = kCanStop ? std::stop_source() : std::stop_source(std::nostopstate);
  Promise<T> promise_;
};

}  // namespace task_internal
}  // namespace bulkhead
