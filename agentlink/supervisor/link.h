#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agentlink/supervisor/frames.h"
#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::supervisor {

// One end of the stream link, on a connected socket. No call blocks. A frame is a 32-bit
// big-endian length, and then that many bytes: its kind, and a MessagePack map.
template <class In, class Out>
class Link {
 public:
  explicit Link(Fd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }

  // Queues a frame for Flush.
  void Send(const Out& frame);
  // Writes what the socket takes. What a closed one refuses is dropped, and Receive reports it.
  void Flush();
  size_t unsent() const { return outgoing_.size(); }

  enum class Received { kSome, kNothing, kClosed };
  // Reads a bounded amount. Take all of it with Next before calling again.
  Received Receive();
  // Nothing until a whole frame has arrived. After an error the link is of no more use.
  Result<std::optional<In>> Next();

 private:
  Fd socket_;
  std::string outgoing_;
  std::string incoming_;
  size_t parsed_ = 0;  // Of incoming_.
};

using SupervisorLink = Link<ToSupervisor, ToBroker>;
using BrokerLink = Link<ToBroker, ToSupervisor>;

extern template class Link<ToSupervisor, ToBroker>;
extern template class Link<ToBroker, ToSupervisor>;

}  // namespace bulkhead::supervisor
