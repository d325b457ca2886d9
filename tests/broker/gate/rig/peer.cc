#include "tests/broker/gate/rig/peer.h"

#include "broker/loop/asio.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>

namespace bulkhead::gate {

bool RunUntil(Loop& loop, const std::function<bool()>& is_done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    loop.context().restart();
    loop.context().run_one_for(std::chrono::milliseconds(10));
  }
  return true;
}

void RunReady(Loop& loop) {
  // Bulk work is done in order, and may first stand back behind a timer.
  bool has_run = false;
  loop.context().restart();
  loop.context().poll();
  loop.PostBehind([&] { has_run = true; });
  BH_CHECK(RunUntil(loop, [&] { return has_run; }));
  loop.context().restart();
  loop.context().poll();
}

TestPeer::TestPeer(Listener& listener) {
  std::array<int, 2> ends{};
  BH_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
  socket_.Reset(ends[0]);
  listener.Admit(Fd(ends[1]));
}

std::string TestPeer::Framed(std::string_view frame) {
  std::string bytes;
  wire::ZmtpStream::AppendFrame(bytes, frame);
  return bytes;
}

void TestPeer::Write(std::string_view bytes) {
  unwritten_ += bytes;
  const ssize_t count = send(socket_.get(), unwritten_.data(), unwritten_.size(), MSG_NOSIGNAL);
  if (count > 0) unwritten_.erase(0, count);
}

void TestPeer::Read() {
  while (!is_closed_) {
    const std::span<char> space = stream_.Space();
    const ssize_t count = recv(socket_.get(), space.data(), space.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    is_closed_ = count <= 0;
    if (is_closed_) return;
    bytes_.append(space.data(), count);
    stream_.Received(count);
    std::string unsent;
    for (auto frame = stream_.Next(unsent); frame && *frame; frame = stream_.Next(unsent)) {
      frames_.emplace_back(**frame);
    }
  }
}

const std::vector<std::string>& TestPeer::Frames() {
  Read();
  return frames_;
}

const std::string& TestPeer::Bytes() {
  Read();
  return bytes_;
}

bool TestPeer::IsGreeted() {
  Read();
  return stream_.ready();
}

bool TestPeer::IsClosed() {
  Read();
  return is_closed_;
}

}  // namespace bulkhead::gate
