#pragma once

#include <deque>
#include <functional>
#include <map>

#include "broker/control/responder.h"
#include "protocol/control/calls.h"

namespace bulkhead::control {

// The slow work that one connection has asked for: what it has to say meanwhile, and how it is
// cancelled when the connection closes.
class PendingWork {
 public:
  void Say(std::string line);
  Result<void> AwaitProgress(const Responder& respond);

  // `cancel` runs when the connection closes, unless the errand is finished first.
  uint64_t Begin(std::function<void()> cancel);
  void Finish(uint64_t errand) { cancels_.erase(errand); }
  void CancelAll();

 private:
  std::deque<std::string> lines_;
  std::optional<Responder> listener_;
  uint64_t begun_ = 0;
  std::map<uint64_t, std::function<void()>> cancels_;
};

}  // namespace bulkhead::control
