#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/link/link_driver.h"

namespace bulkhead::sandbox {

// Keeps a stream under a remote life's link. It attaches again when one ends or falls silent,
// until the box has been cut off for its grace.
class Reconnector {
 public:
  // `gave_up` runs at most once, and may destroy it. Its error is kGone if the box is, kTimeout if
  // it has been cut off, and otherwise says what the supervisor did wrong. A box that `is_new` may
  // be slow to start, and has more than its grace for a first answer.
  Reconnector(Loop& loop, Box& box, LinkDriver& link, bool is_new,
              std::function<void(Error)> gave_up);

  // The link's stream has ended.
  void Reattach(std::string why);
  void Stop();

 private:
  enum class State { kWaiting, kConnecting, kOpening, kAttached, kStopped };

  void Attach();
  void Open(Fd socket);
  void ReadOpening();
  void Resume();
  void DropStream();
  void Beat();
  void GiveUp(Error why);

  Loop& loop_;
  Box& box_;
  LinkDriver& link_;
  std::function<void(Error)> gave_up_;
  const Duration grace_;
  const Duration beat_;
  Timer heart_{loop_};
  Timer pause_{loop_};
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();

  State state_ = State::kWaiting;
  supervisor::StreamOpening ours_;
  Fd socket_;  // Until the openings have been exchanged.
  std::optional<Watch> watch_;
  std::string theirs_;

  bool is_new_;         // It has not answered yet.
  bool is_made_;        // Connect has answered, so that silence counts.
  Duration allowance_;  // For attaching without back-off. It grows with time.
  Duration backoff_{0};
  // Both are counted in beats, so that a broker which was itself held up does not blame its boxes.
  Duration silence_{0};
  Duration stream_silence_{0};
  std::string trouble_;  // With the last stream.
};

}  // namespace bulkhead::sandbox
