#include "agentlink/guest/relay.h"

// clang-format off
#include <sys/socket.h>
#include <linux/vm_sockets.h>
// clang-format on
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/format.h"

namespace bulkhead::guest {
namespace {

constexpr char kEscape = '\xfe';
constexpr std::string_view kBegin = "\xfe\x01";
constexpr std::string_view kEnd = "\xfe\x02";
constexpr size_t kNonceSize = 16;
constexpr size_t kPiece = 32768;  // Nothing more is read toward a side that has this much waiting.
constexpr unsigned kVsockPort = 1024;
constexpr useconds_t kPause = 20'000;

bool MustWait(ssize_t result) { return result < 0 && (errno == EAGAIN || errno == EINTR); }

// False if `fd` has failed.
bool Flush(int fd, std::string& waiting) {
  if (waiting.empty()) return true;
  const ssize_t written = write(fd, waiting.data(), waiting.size());
  if (written > 0) waiting.erase(0, static_cast<size_t>(written));
  return written >= 0 || MustWait(written);
}

short Events(const std::string& from_it, const std::string& to_it) {
  return static_cast<short>((from_it.size() < kPiece ? POLLIN : 0) | (to_it.empty() ? 0 : POLLOUT));
}

class GuestRelay {
 public:
  GuestRelay(int host, std::string link) : host_(host), link_(std::move(link)) {}

  // Returns when the host has hung up, and may then be called again.
  void Run() {
    while (Step()) {
    }
    to_host_.clear();
    // Another host may have connected already, and must learn that the connection has ended.
    End();
  }

 private:
  bool Step() {
    const short box_events = Events(to_host_, to_box_);
    std::array<pollfd, 2> sides{{{host_, Events(to_box_, to_host_), 0},
                                 {box_events == 0 ? -1 : box_.get(), box_events, 0}}};
    if (poll(sides.data(), sides.size(), -1) < 0) return errno == EINTR;
    constexpr int kReadable = POLLIN | POLLHUP | POLLERR;
    if ((sides[1].revents & kReadable) != 0) ReadBox();
    if ((sides[0].revents & kReadable) != 0 && !ReadHost()) return false;
    if (!Flush(box_.get(), to_box_)) to_box_.clear();  // Reading it will find the end.
    return Flush(host_, to_host_);
  }

  void ReadBox() {
    const ssize_t size = read(box_.get(), piece_.data(), piece_.size());
    if (MustWait(size)) return;
    if (size <= 0) return End();
    for (const char byte : std::string_view(piece_.data(), static_cast<size_t>(size))) {
      to_host_ += byte;
      if (byte == kEscape) to_host_ += '\0';
    }
  }

  bool ReadHost() {
    const ssize_t size = read(host_, piece_.data(), piece_.size());
    if (size <= 0) return MustWait(size);
    for (const char byte : std::string_view(piece_.data(), static_cast<size_t>(size))) Take(byte);
    return true;
  }

  // The last connection may have been cut anywhere, even just after an escape.
  void Take(char byte) {
    const bool is_escaped = std::exchange(follows_escape_, byte == kEscape);
    if (byte == kEscape) return;
    if (is_escaped && byte == kBegin[1]) {
      nonce_.clear();
    } else if (nonce_.size() < kNonceSize) {
      nonce_ += byte;
      if (nonce_.size() == kNonceSize) Begin();
    } else if (box_) {
      to_box_ += is_escaped ? kEscape : byte;
    }
  }

  void Begin() {
    box_.Reset();
    to_box_.clear();
    to_host_ = Format("{}{}", kBegin, nonce_);
    // The supervisor may still be starting. If it has ended, so will the machine.
    while (!box_) {
      Result<Fd> connected = ConnectUnix(link_);
      connected ? void(box_ = std::move(*connected)) : void(usleep(kPause));
    }
    fcntl(box_.get(), F_SETFL, O_NONBLOCK);
  }

  void End() {
    box_.Reset();
    to_box_.clear();
    to_host_ += kEnd;
  }

  const int host_;
  const std::string link_;
  Fd box_;
  std::string to_host_;
  std::string to_box_;
  std::string nonce_ = std::string(kNonceSize, '-');  // Shorter while one is arriving.
  bool follows_escape_ = false;
  std::array<char, kPiece> piece_{};
};

}  // namespace

Result<void> RelaySerialPort(const Fd& port, const std::string& link) {
  (void)signal(SIGPIPE, SIG_IGN);
  GuestRelay relay(port.get(), link);
  for (;;) {
    relay.Run();
    usleep(kPause);  // poll cannot wait for a host to come: it reports a hang-up until one has.
  }
}

Result<void> RelayVsock(const std::string& link) {
  (void)signal(SIGPIPE, SIG_IGN);
  (void)signal(SIGCHLD, SIG_IGN);
  const Fd listener(socket(AF_VSOCK, SOCK_STREAM, 0));
  sockaddr_vm address{};
  address.svm_family = AF_VSOCK;
  address.svm_port = kVsockPort;
  address.svm_cid = VMADDR_CID_ANY;
  if (!listener ||
      bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), 8) != 0) {
    return FailErrno("the guest's kernel cannot listen on vsock");
  }
  for (;;) {
    const Fd host(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK));
    if (!host) {
      usleep(kPause);
    } else if (fork() == 0) {
      GuestRelay(host.get(), link).Run();
      _exit(0);
    }
  }
}

}  // namespace bulkhead::guest
