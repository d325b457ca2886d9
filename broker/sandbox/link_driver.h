#pragma once

#include <functional>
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
  // Takes at once all that a supervisor sent before it died.
  void Drain();

 private:
  void Listen();
  void Flush();
  bool ReadSome();
  Result<void> Dispatch();
  void End(std::optional<Error> error);

  supervisor::BrokerLink link_;
  Watch watch_;
  std::function<Result<void>(supervisor::ToBroker)> on_frame_;
  std::function<void(std::optional<Error>)> on_end_;
  bool flushing_ = false;
  bool ended_ = false;
};

}  // namespace bulkhead::sandbox
