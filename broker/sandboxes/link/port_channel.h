#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "agentlink/supervisor/bridge.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/link/link_driver.h"

namespace bulkhead::sandbox {

// The broker's end of a connection's channel, joined to one end of a socket pair.
class PortChannel {
 public:
  // `done` must destroy it. It runs when both ends have closed, which may be inside Take.
  PortChannel(Loop& loop, LinkDriver& link, uint64_t id, Fd socket, std::function<void()> done);

  // Data, Credit or Close. It fails if the supervisor has broken the rules.
  Result<void> Take(const auto& frame) {
    BH_TRY(bridge_.Take(frame));
    Settle();
    return {};
  }

 private:
  void Read();
  void Settle();
  void AwaitHangUp();

  Loop& loop_;
  LinkDriver& link_;
  supervisor::Bridge bridge_;
  std::function<void()> done_;
  Watch watch_;
  Fd hang_up_;  // Readable once the socket's peer, which had stopped writing, has closed it.
  std::optional<Watch> hang_up_watch_;
  LinkDriver::Turn turn_;
  bool reading_ = false;
  bool writing_ = false;
};

}  // namespace bulkhead::sandbox
