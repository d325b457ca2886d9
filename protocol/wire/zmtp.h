#pragma once

// ZeroMQ's wire protocol (ZMTP 3.x with the NULL mechanism) on any byte stream, in bounded memory.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/result.h"

namespace bulkhead::wire {

class ZmtpStream {
 public:
  enum class Role { kRouter, kDealer };

  ZmtpStream(Role role, size_t max_frame) : role_(role), max_frame_(max_frame) {}

  // To write before anything else: the greeting, and a DEALER's READY. A ROUTER's comes from Next,
  // once the peer's has, so that a peer of the wrong type can get an ERROR in its place.
  static std::string Opening(Role role);
  static void AppendFrame(std::string& out, std::string_view frame);

  // A PONG, which answers whatever heartbeats have not been read yet. Nothing for a peer of a
  // version that has no heartbeats.
  void AppendSignOfLife(std::string& out) const;

  // Where to read the next bytes to. It grows with a frame as that arrives, whatever its header
  // claims. Invalidates the frames returned so far.
  std::span<char> Space();
  void Received(size_t count) { end_ += count; }

  // The next whole message, or nothing until more bytes come. What the protocol itself must answer
  // is appended to `out`. After an error, the connection can only be closed.
  Result<std::optional<std::string_view>> Next(std::string& out);

  // Whether the peer's READY has come. libzmq never reconnects to a peer that sends it a frame
  // before then.
  bool ready() const { return ready_; }

 private:
  std::string_view Unread() const {
    return std::string_view(buffer_).substr(begin_, end_ - begin_);
  }
  Result<void> ReadGreeting();
  Result<void> Obey(std::string_view command, std::string& out);
  Result<void> CheckPeer(std::string_view properties) const;

  Role role_;
  size_t max_frame_;
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t wanted_ = 0;  // The size of the frame that is arriving, with its header.
  bool greeted_ = false;
  bool ready_ = false;
  bool knows_heartbeats_ = false;
};

}  // namespace bulkhead::wire
