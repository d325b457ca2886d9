#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/fd.h"
#include "base/format.h"
#include "bench/contender.h"

namespace bulkhead::bench {
namespace {

using Buffer = std::array<char, 4096>;

Result<std::array<Fd, 2>> SocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailErrno("cannot make a socket pair");
  }
  return std::array{Fd(ends[0]), Fd(ends[1])};
}

// Empty at the end.
std::string_view Read(int socket, Buffer& buffer) {
  const ssize_t count = read(socket, buffer.data(), buffer.size());
  return {buffer.data(), count > 0 ? static_cast<size_t>(count) : 0};
}

// Faster than a blocking read, which is also woken when its own write has been taken.
std::string_view PollAndRead(int socket, Buffer& buffer) {
  pollfd readable{socket, POLLIN, 0};
  poll(&readable, 1, -1);
  return Read(socket, buffer);
}

void Echo(int socket) {
  Buffer buffer;
  while (true) {
    const std::string_view bytes = PollAndRead(socket, buffer);
    if (bytes.empty() || !WriteAll(socket, bytes)) return;
  }
}

void Relay(int left, int right) {
  const Fd loop(epoll_create1(EPOLL_CLOEXEC));
  for (const int socket : {left, right}) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = socket}};
    if (epoll_ctl(loop.get(), EPOLL_CTL_ADD, socket, &event) != 0) return;
  }
  Buffer buffer;
  while (true) {
    epoll_event event{};
    if (epoll_wait(loop.get(), &event, 1, -1) != 1) continue;
    const std::string_view bytes = Read(event.data.fd, buffer);
    if (bytes.empty() || !WriteAll(event.data.fd == left ? right : left, bytes)) return;
  }
}

// This process asks. Each child ends when the socket that leads to it is closed.
class Floor final : public Contender {
 public:
  ~Floor() override {
    socket_.Reset();
    for (const pid_t child : children_) waitpid(child, nullptr, 0);
  }

  Result<void> Start() {
    BH_ASSIGN(auto far, SocketPair());
    BH_TRY(Fork(far[0], [&] { Echo(far[1].get()); }));
    far[1].Reset();
    BH_ASSIGN(auto near, SocketPair());
    BH_TRY(Fork(near[0], [&] { Relay(near[1].get(), far[0].get()); }));
    socket_ = std::move(near[0]);
    return {};
  }

  std::string name() const override { return "floor"; }

  Result<Latencies> Run(uint64_t first, uint64_t count) override {
    Buffer buffer;
    return TimeEchoes(first, count, [&](const std::string& payload) -> Result<std::string> {
      BH_TRY(WriteAll(socket_.get(), payload));
      std::string echo;
      while (echo.size() < payload.size()) {
        const std::string_view piece = PollAndRead(socket_.get(), buffer);
        if (piece.empty()) return Error{Code::kFailed, "the floor's relay has ended"};
        echo += piece;
      }
      return echo;
    });
  }

 private:
  template <class Work>
  Result<void> Fork(Fd& not_inherited, Work work) {
    const pid_t child = fork();
    if (child < 0) return FailErrno("cannot fork");
    if (child == 0) {
      not_inherited.Reset();
      work();
      _exit(0);
    }
    children_.push_back(child);
    return {};
  }

  Fd socket_;
  std::vector<pid_t> children_;
};

}  // namespace

Result<std::unique_ptr<Contender>> StartFloor() {
  auto floor = std::make_unique<Floor>();
  BH_TRY(floor->Start());
  return floor;
}

}  // namespace bulkhead::bench
