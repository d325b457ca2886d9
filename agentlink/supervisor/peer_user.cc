#include "agentlink/supervisor/peer_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "base/format.h"

namespace bulkhead::supervisor {
namespace {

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

Result<void> CheckPeerIsOwnUser(const Fd& client) {
  BH_ASSIGN(const uid_t user, UserOfPeer(client));
  if (user == geteuid() || user == 0) return {};
  return Fail(Code::kDenied, "it is from the user {}, and the port is only for the user {}", user,
              geteuid());
}

}  // namespace bulkhead::supervisor
