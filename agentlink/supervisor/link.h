#pragma once

// The stream link between the broker and a supervisor; protocol/link/frames.h has its frames. A
// frame is a 32-bit big-endian length, and then that many bytes: its kind, and a MessagePack map.

#include <memory>
#include <optional>
#include <string>

#include "agentlink/supervisor/resumption.h"
#include "base/fd.h"
#include "base/result.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

// One end of the link, on a connected socket. No call blocks.
template <class In, class Out>
class LinkEnd {
 public:
  explicit LinkEnd(Fd socket) : socket_(std::move(socket)) {}
  // Makes a remote life's link, which outlasts its sockets and has none until Resume.
  LinkEnd() : resumption_(std::make_unique<Resumption>()) {}

  // Null for a local life's link.
  Resumption* resumption() const { return resumption_.get(); }
  // Goes on over a socket on which the openings have been exchanged.
  Result<void> Resume(Fd socket, const StreamOpening& theirs);
  void Cut();

  int fd() const { return socket_.get(); }

  // Queues a frame for Flush.
  void Send(const Out& frame);
  // Writes what the socket takes. What a closed one refuses is dropped, and Receive reports it.
  void Flush();
  bool wants_to_write() const;
  size_t unsent() const { return outgoing_.size() + (resumption_ ? resumption_->unsent() : 0); }
  // How many bytes it holds for the other end, sent or not.
  size_t kept() const { return outgoing_.size() + unacknowledged(); }

  // Whether bulk data may be sent, and how much of it in one frame.
  bool has_room() const { return unsent() == 0 && !awaits_peer(); }
  size_t piece() const;
  // Whether there can be no room until something has been received.
  bool awaits_peer() const {
    return resumption_ && (!socket_ || unacknowledged() >= resumption_->window());
  }
  size_t unacknowledged() const { return resumption_ ? resumption_->unacknowledged() : 0; }

  enum class Received { kSome, kNothing, kClosed };
  // Reads a bounded amount. Take all of it with Next before calling again.
  Received Receive();
  // Returns nothing until a whole frame has arrived. After an error the link is of no more use.
  Result<std::optional<In>> Next();

 private:
  Fd socket_;
  std::unique_ptr<Resumption> resumption_;
  std::optional<Error> broken_;  // Set if the resumption layer found the stream broken.
  std::string outgoing_;
  std::string incoming_;
  size_t parsed_ = 0;  // How much of `incoming_` has been parsed.
};

using SupervisorLink = LinkEnd<ToSupervisor, ToBroker>;
using BrokerLink = LinkEnd<ToBroker, ToSupervisor>;

extern template class LinkEnd<ToSupervisor, ToBroker>;
extern template class LinkEnd<ToBroker, ToSupervisor>;

}  // namespace bulkhead::supervisor
