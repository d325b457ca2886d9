// The Transport that speaks ZMTP directly on a Unix socket.

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "agentlink/channel/transport.h"
#include "base/fd.h"
#include "base/units.h"
#include "protocol/wire/zmtp.h"

namespace bulkhead::agentlink {
namespace {

using wire::ZmtpStream;

// The broker is trusted, and its limits are configurable.
constexpr size_t kLargestAnswer = 2 * kGiB;

class SocketTransport final : public Transport {
 public:
  explicit SocketTransport(fs::path path) : path_(std::move(path)) {}

  Result<void> Connect() override {
    socket_.Reset();
    Result<Fd> socket = ConnectUnix(path_);
    if (!socket) return Error{Code::kUnavailable, socket.error().message};
    socket_ = std::move(*socket);
    stream_ = ZmtpStream(ZmtpStream::Role::kDealer, kLargestAnswer);
    frames_.clear();
    // The first calls go in the same write, without waiting for the broker's greeting.
    out_ = ZmtpStream::Opening(ZmtpStream::Role::kDealer);
    written_ = 0;
    return {};
  }

  void Send(std::string_view frame) override {
    if (written_ > out_.size() / 2) out_.erase(0, std::exchange(written_, 0));
    ZmtpStream::AppendFrame(out_, frame);
  }

  void Flush(Deadline deadline) override {
    for (Write(); socket_ && !out_.empty() && Wait(deadline, {});) Write();
  }

  Event Receive(std::string& frame, Deadline deadline, std::span<const int> wake) override {
    Write();
    bool waiting = true;
    while (frames_.empty()) {
      if (!socket_) return Event::kClosed;
      if (!waiting) return Event::kWoken;
      waiting = Wait(deadline, wake);
      Write();
    }
    frame = std::move(frames_.front());
    frames_.pop_front();
    return Event::kFrame;
  }

 private:
  // Writes what the socket takes without waiting.
  void Write() {
    if (out_.empty()) return;
    const ssize_t count = send(socket_.get(), out_.data() + written_, out_.size() - written_,
                               MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count < 0) {
      // The connection is over, but the broker may have said why. Reading now ends after that.
      shutdown(socket_.get(), SHUT_RDWR);
    }
    written_ = count < 0 ? out_.size() : written_ + count;
    if (written_ == out_.size()) out_.erase(0, std::exchange(written_, 0));
  }

  // Waits until the socket can be written or has been read. It reads even when the caller only
  // wants to write, since the broker may itself be waiting for that. Returns false when the caller
  // must wake.
  bool Wait(Deadline deadline, std::span<const int> wake) {
    const auto events = static_cast<int16_t>(out_.empty() ? POLLIN : POLLIN | POLLOUT);
    polled_.assign(1, {socket_.get(), events, 0});
    for (const int fd : wake) polled_.push_back({fd, POLLIN, 0});
    const int timeout = MillisecondsUntil(deadline);
    if (poll(polled_.data(), polled_.size(), timeout) < 0) return true;
    if ((polled_[0].revents & ~POLLOUT) != 0) Read();
    return timeout != 0 && std::none_of(polled_.begin() + 1, polled_.end(),
                                        [](const pollfd& fd) { return fd.revents != 0; });
  }

  void Read() {
    const std::span<char> space = stream_.Space();
    const ssize_t count = recv(socket_.get(), space.data(), space.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count <= 0) return socket_.Reset();
    stream_.Received(count);
    while (true) {
      const Result<std::optional<std::string_view>> frame = stream_.Next(out_);
      if (!frame) return socket_.Reset();
      if (!*frame) return;
      frames_.emplace_back(**frame);
    }
  }

  fs::path path_;
  Fd socket_;
  ZmtpStream stream_{ZmtpStream::Role::kDealer, kLargestAnswer};
  std::deque<std::string> frames_;
  std::string out_;
  size_t written_ = 0;  // Of out_.
  std::vector<pollfd> polled_;
};

}  // namespace

std::unique_ptr<Transport> DirectTransport(fs::path socket) {
  return std::make_unique<SocketTransport>(std::move(socket));
}

}  // namespace bulkhead::agentlink
