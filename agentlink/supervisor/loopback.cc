#include "agentlink/supervisor/loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/format.h"

namespace bulkhead::supervisor {
namespace {

void TurnOn(const Fd& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

Fd MakeSocket(Loopback address) {
  Fd made(socket(address == Loopback::kV4 ? AF_INET : AF_INET6,
                 SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (made) TurnOn(made, IPPROTO_TCP, TCP_NODELAY);  // Accepted sockets inherit it.
  return made;
}

// `call` is bind or connect.
int Address(decltype(connect)* call, const Fd& socket, Loopback address, uint16_t port) {
  if (address == Loopback::kV4) {
    const sockaddr_in v4{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&v4), sizeof v4);
  }
  const sockaddr_in6 v6{
      .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
}

Result<Fd> Listen(Loopback address, uint16_t port) {
  Fd listener = MakeSocket(address);
  if (listener) TurnOn(listener, SOL_SOCKET, SO_REUSEADDR);
  if (!listener || Address(bind, listener, address, port) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return FailErrno("cannot listen on port {}", port);
  }
  return listener;
}

}  // namespace

Result<std::vector<Fd>> ListenOnLoopback(uint16_t port) {
  std::vector<Fd> listeners;
  BH_ASSIGN(listeners.emplace_back(), Listen(Loopback::kV4, port));
  if (Result<Fd> v6 = Listen(Loopback::kV6, PortOf(listeners[0]))) {
    listeners.push_back(std::move(*v6));
  }
  return listeners;
}

uint16_t PortOf(const Fd& listener) {
  sockaddr_in6 address{};  // An IPv4 address has its port in the same place.
  socklen_t size = sizeof address;
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

Result<Fd> AcceptClient(const Fd& listener) {
  Fd client(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (client || errno == EAGAIN || errno == ECONNABORTED || errno == EINTR) return client;
  return FailErrno("cannot accept a connection");
}

Result<Fd> ConnectToLoopback(Loopback address, uint16_t port) {
  Fd socket = MakeSocket(address);
  if (!socket || (Address(connect, socket, address, port) != 0 && errno != EINPROGRESS)) {
    return FailErrno("cannot connect to port {}", port);
  }
  return socket;
}

std::optional<int> ConnectionError(const Fd& socket) {
  pollfd writable{socket.get(), POLLOUT, 0};
  if (poll(&writable, 1, 0) <= 0) return std::nullopt;
  int number = 0;
  socklen_t size = sizeof number;
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &number, &size) == 0 ? number : errno;
}

void ResetOnClose(const Fd& socket) {
  const linger none{1, 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

}  // namespace bulkhead::supervisor
