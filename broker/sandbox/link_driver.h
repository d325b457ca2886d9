#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "agentlink/supervisor/link.h"
#include "broker/loop.h"

namespace bulkhead::sandbox {

// Runs the broker's end of a stream link on the loop. Neither callback may destroy it.
class LinkDriver {
 public:
  // `on_frame` fails to refuse a frame. `on_end` runs once, with why the supervisor is no longer
  // listened to, or with nothing if it hung up.
  LinkDriver(Loop& loop, Fd socket, std::function<Result<void>(supervisor::ToBroker)> on_frame,
             std::function<void(std::optional<Error>)> on_end);

  void Send(const supervisor::ToSupervisor& frame);
  // Bulk data takes turns, so that little is ever queued. `send` runs on a later turn of the loop,
  // once the socket has taken all before it, unless the Turn has been dropped by then.
  using Turn = std::shared_ptr<std::function<void()>>;
  [[nodiscard]] Turn WhenClear(std::function<void()> send);
  // Takes at once all that a supervisor sent before it died.
  void Drain();

 private:
  void Listen();
  void Flush();
  void GiveTurns();
  bool ReadSome();
  Result<void> Dispatch();
  void End(std::optional<Error> error);

  supervisor::BrokerLink link_;
  Watch watch_;
  std::function<Result<void>(supervisor::ToBroker)> on_frame_;
  std::function<void(std::optional<Error>)> on_end_;
  std::deque<Turn::weak_type> turns_;
  bool flushing_ = false;
  bool giving_turns_ = false;
  bool ended_ = false;
};

}  // namespace bulkhead::sandbox
