#pragma once

// Joins a socket to a channel of the stream link, with flow control. Both the supervisor and the
// broker use it.

#include <cstdint>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/result.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

// No call blocks: the owner waits for the socket and sends the frames. If the bridge is destroyed
// before the connection has ended, it resets a TCP connection.
class Bridge {
 public:
  Bridge(uint64_t channel, Fd socket) : channel_(channel), socket_(std::move(socket)) {}
  Bridge(const Bridge&) = delete;
  Bridge& operator=(const Bridge&) = delete;
  ~Bridge();

  int fd() const { return socket_.get(); }

  // Each Take fails if the other end has broken the rules. Call Write after each.
  Result<void> Take(const Data& data);
  Result<void> Take(const Credit& credit);
  Result<void> Take(const Close& close);

  bool wants_to_read() const { return !read_ended_ && (credit_ > 0 || closed_there_); }
  bool wants_to_write() const { return !input_.empty(); }
  std::optional<Data> Read(size_t piece_size = kPiece);
  std::optional<Credit> Write();

  // The socket has sent its last, and may or may not still be reading.
  bool half_closed() const { return read_ended_ && !write_ended_; }
  // Call when the socket's peer has stopped reading too.
  void HangUp();

  // Returns the Close frame once, when nothing is left to move.
  std::optional<Close> Finish();
  bool done() const { return closed_here_ && closed_there_; }
  // The other end has passed on all that the socket will ever send.
  bool delivered() const { return closed_there_ || (read_ended_ && credit_ == kWindow); }

 private:
  uint64_t channel_;
  Fd socket_;
  std::string input_;  // The bytes that wait to be written to the socket.
  size_t credit_ = kWindow;
  bool input_ended_ = false;
  bool read_ended_ = false;
  bool write_ended_ = false;
  bool closed_here_ = false;
  bool closed_there_ = false;
};

}  // namespace bulkhead::supervisor
