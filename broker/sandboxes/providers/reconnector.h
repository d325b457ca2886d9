#pragma once

// Keeps a stream under the link to a provider's box. It attaches again when a stream ends or falls
// silent, until the box has been cut off for its grace.

#include <functional>
#include <string>

#include "broker/loop/loop.h"
#include "broker/sandboxes/link/link_driver.h"
#include "broker/sandboxes/providers/lease.h"

namespace bulkhead::providers {

class Reconnector {
 public:
  // `gave_up` runs at most once, and never inside a call. Its error is kGone if the box is,
  // kTimeout if it has been cut off, and otherwise says what the supervisor did wrong. A box that
  // `is_new` may be slow to start, and has more than its grace for a first answer.
  Reconnector(Loop& loop, Lease& lease, sandbox::LinkDriver& link, bool is_new,
              std::function<void(const Error&)> gave_up);

  // Drops the stream, and gets another after a while.
  void Reattach(std::string why);
  void Stop();

 private:
  enum class State { kConnecting, kOpening, kAttached, kStopped };

  Task<> Attach(Duration delay);
  Task<Result<supervisor::StreamOpening>> ExchangeOpenings(const Fd& socket);
  Task<> Beat();
  void GiveUp(const Error& why);

  Loop& loop_;
  Lease& lease_;
  sandbox::LinkDriver& link_;
  const std::function<void(const Error&)> gave_up_;
  const Duration grace_;

  State state_ = State::kConnecting;
  supervisor::StreamOpening ours_;
  bool is_new_;         // The supervisor has not answered yet.
  bool is_made_;        // The provider has answered, so that silence counts.
  Duration allowance_;  // For attaching without back-off. It grows with time.
  Duration backoff_{0};
  // Both are counted in beats, so that a broker which was itself held up does not blame its boxes.
  Duration silence_{0};
  Duration stream_silence_{0};
  std::string trouble_;  // With the last stream.
  TaskGroup attaching_;
  TaskGroup beating_;
};

}  // namespace bulkhead::providers
