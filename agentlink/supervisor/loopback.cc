#include "agentlink/supervisor/loopback.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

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

// `get` is getsockname or getpeername.
bool ReadSocketEnd(decltype(getsockname)* get, const Fd& socket, uint8_t& family, __be16& port,
                   void* address) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } end{};
  socklen_t size = sizeof end;
  if (get(socket.get(), &end.any, &size) != 0) return false;
  family = end.any.sa_family;
  if (family == AF_INET) {
    port = end.v4.sin_port;
    std::memcpy(address, &end.v4.sin_addr, sizeof end.v4.sin_addr);
  } else {
    port = end.v6.sin6_port;
    std::memcpy(address, &end.v6.sin6_addr, sizeof end.v6.sin6_addr);
  }
  return true;
}

// Asks sock_diag(7) for the socket whose two addresses are those of `client`, exchanged.
Result<uid_t> UserOfPeer(const Fd& client) {
  const Error gone{Code::kDenied, "the client closed it before its user could be told"};
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {
      .nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  uint8_t& family = request.body.sdiag_family;
  if (!ReadSocketEnd(getpeername, client, family, id.idiag_sport, id.idiag_src) ||
      !ReadSocketEnd(getsockname, client, family, id.idiag_dport, id.idiag_dst)) {
    return gone;
  }

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const Fd kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel || send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) < 0) {
    return FailErrno("cannot ask the kernel whose it is");
  }
  if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return Error{Code::kDenied,
                 "the kernel does not say whose it is; the client has gone, or the module tcp_diag "
                 "is missing"};
  }
  // A closed socket has no inode and reads as root's. In place of one that has gone, the kernel
  // may describe a listener on its port.
  if (answer.body.idiag_inode == 0 || answer.body.id.idiag_dport != id.idiag_dport) return gone;
  return answer.body.idiag_uid;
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

Result<void> CheckPeerIsOwnUser(const Fd& client) {
  BH_ASSIGN(const uid_t user, UserOfPeer(client));
  if (user == geteuid() || user == 0) return {};
  return Fail(Code::kDenied, "it is from the user {}, and the port is only for the user {}", user,
              geteuid());
}

}  // namespace bulkhead::supervisor
