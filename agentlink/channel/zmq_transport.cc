// The Transport that uses a cppzmq DEALER.

#include <fcntl.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <vector>
#include <zmq.hpp>

#include "agentlink/channel/transport.h"
#include "base/fd.h"
#include "base/format.h"

namespace bulkhead::agentlink {
namespace {

// A DEALER that reconnects by itself loses what was in flight and sends what was queued behind it.
// Turning that off makes libzmq drop the frames that it has received, so it is put off instead.
constexpr int kNoReconnectMs = 24 * 60 * 60 * 1000;
// How long the last frames, such as `bye`, may take to leave over a live connection.
constexpr int kLingerMs = 100;

// Runs a libzmq call again when a signal interrupts it.
auto Uninterrupted(const auto& call) {
  while (true) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

class DealerTransport final : public Transport {
 public:
  explicit DealerTransport(fs::path path) : path_(std::move(path)) {}

  ~DealerTransport() override {
    if (open_) zmq_setsockopt(dealer_.handle(), ZMQ_LINGER, &kLingerMs, sizeof kLingerMs);
    Close();
  }

  Result<void> Connect() override {
    Close();
    Fd folder;  // Keeps a /proc/self/fd path valid.
    std::string address = path_;
    if (address.size() >= sizeof(sockaddr_un::sun_path)) {
      Result<Fd> opened = Open(path_.parent_path(), O_PATH | O_DIRECTORY);
      if (!opened) return Error{Code::kUnavailable, opened.error().message};
      folder = std::move(*opened);
      address = Format("/proc/self/fd/{}/{}", folder.get(), path_.filename().native());
    }
    try {
      MakeSockets();
      dealer_.connect("ipc://" + address);
      open_ = NextMonitorEvent() == ZMQ_EVENT_CONNECTED;
    } catch (const zmq::error_t& error) {
      return Fail(Code::kUnavailable, "cannot connect to {}: {}", path_.native(), error.what());
    }
    if (!open_) return Fail(Code::kUnavailable, "nobody listens on {}", path_.native());
    return {};
  }

  void Send(std::string_view frame) override {
    try {
      const auto send = [&] { return dealer_.send(zmq::buffer(frame), zmq::send_flags::dontwait); };
      open_ = open_ && Uninterrupted(send);
    } catch (const zmq::error_t&) {
      open_ = false;
    }
  }

  // libzmq's own thread does the writing.
  void Flush(Deadline /*deadline*/) override {}

  Event Receive(std::string& frame, Deadline deadline, std::span<const int> wake) override {
    try {
      bool waiting = true;
      while (open_ && waiting) {
        waiting = Wait(deadline, wake);
        if (polled_[0].revents != 0) break;
      }
      zmq::message_t message;
      if (Uninterrupted([&] { return dealer_.recv(message, zmq::recv_flags::dontwait); })) {
        frame.assign(message.data<char>(), message.size());
        return Event::kFrame;
      }
    } catch (const zmq::error_t&) {
      open_ = false;
    }
    return open_ ? Event::kWoken : Event::kClosed;
  }

 private:
  void MakeSockets() {
    if (!context_) context_.emplace();
    dealer_ = zmq::socket_t(*context_, zmq::socket_type::dealer);
    dealer_.set(zmq::sockopt::linger, 0);
    dealer_.set(zmq::sockopt::sndhwm, 0);
    dealer_.set(zmq::sockopt::rcvhwm, 0);
    dealer_.set(zmq::sockopt::reconnect_ivl, kNoReconnectMs);
    const std::string events = Format("inproc://events-{}", ++connections_);
    // A failed attempt to connect is reported as CLOSED.
    if (zmq_socket_monitor(dealer_.handle(), events.c_str(),
                           ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CLOSED | ZMQ_EVENT_CONNECT_RETRIED |
                               ZMQ_EVENT_DISCONNECTED) != 0) {
      throw zmq::error_t();
    }
    monitor_ = zmq::socket_t(*context_, zmq::socket_type::pair);
    monitor_.set(zmq::sockopt::linger, 0);
    monitor_.connect(events);
  }

  void Close() {
    open_ = false;
    // Stop the monitor first, or the I/O thread blocks on an event that nobody will read.
    if (dealer_) zmq_socket_monitor(dealer_.handle(), nullptr, 0);
    dealer_.close();
    monitor_.close();
  }

  // An event is two parts: its number with a value, and the address.
  uint16_t NextMonitorEvent() {
    zmq::message_t part;
    uint16_t event = 0;
    if (Uninterrupted([&] { return monitor_.recv(part); })) {
      std::memcpy(&event, part.data(), sizeof event);
    }
    return Uninterrupted([&] { return monitor_.recv(part); }) ? event : 0;
  }

  // Returns false when the caller must wake.
  bool Wait(Deadline deadline, std::span<const int> wake) {
    polled_ = {{dealer_.handle(), 0, ZMQ_POLLIN, 0}, {monitor_.handle(), 0, ZMQ_POLLIN, 0}};
    for (const int fd : wake) polled_.push_back({nullptr, fd, ZMQ_POLLIN, 0});
    Uninterrupted([&] { return zmq::poll(polled_, Duration(MillisecondsUntil(deadline))); });
    if (polled_[1].revents != 0) open_ = false;  // Whatever follows CONNECTED is the end.
    return MillisecondsUntil(deadline) != 0 &&
           std::none_of(polled_.begin() + 2, polled_.end(),
                        [](const zmq::pollitem_t& item) { return item.revents != 0; });
  }

  fs::path path_;
  std::optional<zmq::context_t> context_;
  zmq::socket_t dealer_;
  zmq::socket_t monitor_;
  uint64_t connections_ = 0;
  bool open_ = false;
  std::vector<zmq::pollitem_t> polled_;
};

}  // namespace

std::unique_ptr<Transport> ZmqTransport(fs::path socket) {
  return std::make_unique<DealerTransport>(std::move(socket));
}

}  // namespace bulkhead::agentlink
