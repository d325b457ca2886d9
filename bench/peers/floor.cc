// The least that any broker could do: an epoll loop that copies bytes between two Unix sockets.

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"
#include "bench/peers/parts.h"

namespace bulkhead::bench {
namespace {

using Buffer = std::array<char, 256 * kKiB>;

void AwaitReadable(const Fd& fd) {
  pollfd readable{fd.get(), POLLIN, 0};
  poll(&readable, 1, -1);
}

Result<std::string_view> ReadSome(const Fd& socket, Buffer& buffer) {
  const ssize_t count = read(socket.get(), buffer.data(), buffer.size());
  if (count <= 0) return Error{Code::kFailed, "the other end has gone"};
  return std::string_view(buffer.data(), count);
}

// A message is its length and its bytes.
class FloorSocket {
 public:
  explicit FloorSocket(Fd socket) : socket_(std::move(socket)) {}

  Result<void> Write(std::string_view message) {
    const auto length = static_cast<uint32_t>(message.size());
    frame_.resize(sizeof length);
    std::memcpy(frame_.data(), &length, sizeof length);
    return WriteAll(socket_.get(), frame_.append(message));
  }

  Result<std::string_view> Read() {
    uint32_t length = 0;
    for (frame_.clear(); frame_.size() < sizeof length + length;) {
      // Faster than a blocking read, which is also woken when its own write has been taken.
      AwaitReadable(socket_);
      BH_ASSIGN(const std::string_view piece, ReadSome(socket_, buffer_));
      frame_ += piece;
      if (frame_.size() >= sizeof length) std::memcpy(&length, frame_.data(), sizeof length);
    }
    return std::string_view(frame_).substr(sizeof length);
  }

 private:
  Fd socket_;
  std::string frame_;
  Buffer buffer_{};
};

Result<void> Relay(const std::string& address) {
  BH_ASSIGN(const Fd listener, ListenUnix(fs::absolute(address), 0600));
  BH_TRY(SayReady("an epoll loop that copies bytes between two Unix sockets"));
  const Fd loop(epoll_create1(EPOLL_CLOEXEC));
  std::array<Fd, 2> ends;
  for (uint32_t i = 0; i < ends.size(); ++i) {
    AwaitReadable(listener);
    ends[i].Reset(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    epoll_event event{.events = EPOLLIN, .data = {.u32 = i}};
    if (epoll_ctl(loop.get(), EPOLL_CTL_ADD, ends[i].get(), &event) != 0) {
      return FailErrno("cannot watch a connection");
    }
  }
  Buffer buffer;
  while (true) {
    epoll_event event{};
    if (epoll_wait(loop.get(), &event, 1, -1) != 1) continue;
    BH_ASSIGN(const std::string_view bytes, ReadSome(ends[event.data.u32], buffer));
    BH_TRY(WriteAll(ends[1 - event.data.u32].get(), bytes));
  }
}

}  // namespace

Result<void> PlayFloor(PeerRole part, const std::string& address) {
  if (part == PeerRole::kMiddle) return Relay(address);
  BH_ASSIGN(Fd socket, ConnectUnix(fs::absolute(address)));
  FloorSocket line(std::move(socket));
  if (part == PeerRole::kAsker) {
    const AskOnce ask = [&](const std::string& request) -> Result<std::string> {
      BH_TRY(line.Write(request));
      BH_ASSIGN(const std::string_view reply, line.Read());
      return std::string(reply);
    };
    return ObeyOrders([&](const ClientOrder& order) { return TimeAsks(order, ask); });
  }
  if (part != PeerRole::kEcho) return NoSuchPart();
  BH_TRY(SayReady());
  while (true) {
    BH_ASSIGN(const std::string_view request, line.Read());
    BH_TRY(line.Write(EchoOf(request)));
  }
}

}  // namespace bulkhead::bench
