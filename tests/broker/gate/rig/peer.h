#pragma once

// For tests of what a broker does with a connection: a loop that the test turns by hand, and the
// client's end of a socket.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "broker/gate/listener.h"
#include "broker/loop/loop.h"
#include "protocol/wire/zmtp.h"

namespace bulkhead::gate {

// Turns the loop until `is_done`. Returns false if that has not happened after many seconds.
[[nodiscard]] bool RunUntil(Loop& loop, const std::function<bool()>& is_done);
// Runs all that is ready, and all that this makes ready.
void RunReady(Loop& loop);

// A DEALER that never blocks, so that it can share a thread with the loop.
class TestPeer {
 public:
  // Sends nothing yet.
  explicit TestPeer(Listener& listener);

  void Greet() { Write(wire::ZmtpStream::Opening(wire::ZmtpStream::Role::kDealer)); }
  void Send(std::string_view frame) { Write(Framed(frame)); }
  // What the socket does not take now is written by later calls, which may be given no bytes.
  void Write(std::string_view bytes);
  void Close() { socket_.Reset(); }

  // Each of these first reads all that has come.
  const std::vector<std::string>& Frames();
  const std::string& Bytes();
  bool IsGreeted();
  bool IsClosed();

  static std::string Framed(std::string_view frame);

 private:
  void Read();

  Fd socket_;
  wire::ZmtpStream stream_{wire::ZmtpStream::Role::kDealer, SIZE_MAX};
  std::string unwritten_;
  std::string bytes_;
  std::vector<std::string> frames_;
  bool is_closed_ = false;
};

}  // namespace bulkhead::gate
