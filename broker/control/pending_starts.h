#pragma once

// The `up` and `template build` calls under way. A bake may take an hour, so `rm` and `shutdown`
// cancel these calls instead of waiting for them.

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/result.h"
#include "broker/loop/task.h"

namespace bulkhead::control {

struct PendingStart {
  Result<void> Check() const { return is_cancelled ? why_cancelled : Result<void>(); }

  std::string session;  // Empty for none.
  bool is_cancelled = false;
  Error why_cancelled;
  AsyncEvent cancelled;
};

class PendingStarts {
 public:
  // The call is under way for as long as the result has an owner.
  std::shared_ptr<PendingStart> Begin(std::string session) {
    std::erase_if(all_, [](const auto& start) { return start.expired(); });
    auto start = std::make_shared<PendingStart>(PendingStart{std::move(session)});
    all_.push_back(start);
    return start;
  }

  // Cancels those for one session, or all.
  void Cancel(const std::optional<std::string>& session, const Error& why) {
    // All are marked first, since one that ends hands its session's name to the next.
    std::vector<std::shared_ptr<PendingStart>> chosen;
    for (const auto& weak : all_) {
      const auto start = weak.lock();
      if (!start || (session && start->session != *session)) continue;
      start->is_cancelled = true;
      start->why_cancelled = why;
      chosen.push_back(start);
    }
    for (const auto& start : chosen) start->cancelled.Set();
  }

 private:
  std::vector<std::weak_ptr<PendingStart>> all_;
};

}  // namespace bulkhead::control
