#pragma once

// Carries TCP connections into and out of a sandbox, each on a channel of the stream link.

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/supervisor/bridge.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/box.h"
#include "broker/sandboxes/backend/spec.h"
#include "broker/sandboxes/link/link_driver.h"

namespace bulkhead::sandbox {

// The broker's end of a connection's channel, joined to one end of a socket pair.
class PortChannel {
 public:
  // `done` must destroy the channel. It runs when both ends have closed, which may be inside Take.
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

// The broker's end of the connections into and out of one life's sandbox. The functions that take
// a frame fail if the supervisor has broken the rules. The link must outlast Close.
class Ports {
 public:
  static constexpr size_t kMostDialed = 512;

  using Dialed = std::function<void(Result<Fd>)>;

  Ports(Loop& loop, const LifeSpec& spec, const BoxEvents& events);

  // Whether the dial was taken on. Then the caller sends Dial; otherwise `done` is told why not.
  bool BeginDial(uint64_t channel, Dialed done);
  size_t dialed() const;

  Result<void> Take(LinkDriver& link, const supervisor::Dialed& dialed);
  Result<void> Take(LinkDriver& link, const supervisor::Accepted& accepted);
  Result<void> Take(LinkDriver& link, const supervisor::Calling& calling);
  // Data, Credit or Close. The channel may be one that was refused.
  Result<void> Pass(const auto& frame) {
    const auto entry = channels_.find(frame.channel);
    return entry == channels_.end() ? Result<void>() : entry->second.Take(frame);
  }

  // Ends every connection, and fails every dial from now on.
  void Close(Error why);

 private:
  struct Arrival {
    std::function<void(Fd)> announce;
    Fd socket;
  };

  size_t& OpenOfSort(uint64_t channel);
  // With no `announce`, the connection is refused.
  Result<void> Admit(LinkDriver& link, uint64_t channel, std::function<void(Fd)> announce);

  Result<Fd> Open(LinkDriver& link, uint64_t channel);
  void Answer(Dialed done, Result<Fd> socket);
  void Announce();

  Loop& loop_;
  std::string instance_;
  std::vector<uint16_t> ports_;
  std::function<void(uint16_t, Fd)> connected_;
  std::function<void(uint32_t, Fd)> calling_;
  std::map<uint64_t, Dialed> dialing_;
  std::map<uint64_t, PortChannel> channels_;
  size_t dialed_ = 0;  // These three add up to channels_.
  size_t accepted_ = 0;
  size_t called_ = 0;
  std::deque<Arrival> arrivals_;
  Timer announcer_;
  std::optional<Error> closed_;
};

}  // namespace bulkhead::sandbox
