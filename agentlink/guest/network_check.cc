#include "agentlink/guest/network_check.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::guest {
namespace {

Result<std::string> FindNameServer() {
  constexpr std::string_view kKey = "\nnameserver ";
  BH_ASSIGN(std::string settings, ReadFile("/etc/resolv.conf", 64 * kKiB));
  settings.insert(0, "\n");
  const size_t at = settings.find(kKey);
  if (at == std::string::npos) return Fail(Code::kNotFound, "/etc/resolv.conf has no nameserver");
  settings.erase(0, at + kKey.size());
  return settings.substr(0, settings.find_first_of(" \n"));
}

template <class Address>
bool Connects(int family, const Address& address) {
  const Fd connection(socket(family, SOCK_STREAM, 0));
  const timeval patience{.tv_sec = 1, .tv_usec = 0};  // A policy drops packets without a word.
  setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  return connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
         0;
}

Result<bool> Answers(const std::string& server) {
  const in_port_t port = htons(53);
  sockaddr_in four{.sin_family = AF_INET, .sin_port = port};
  if (inet_pton(AF_INET, server.c_str(), &four.sin_addr) == 1) return Connects(AF_INET, four);
  sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_port = port};
  if (inet_pton(AF_INET6, server.c_str(), &six.sin6_addr) == 1) return Connects(AF_INET6, six);
  return Fail(Code::kInvalid, "the name server {} is not an address", server);
}

}  // namespace

Result<void> AwaitClosedNetwork() {
  BH_ASSIGN(const std::string server, FindNameServer());
  for (int tries = 0; tries < 40; ++tries) {
    BH_ASSIGN(const bool answers, Answers(server));
    if (!answers) return {};
    usleep(250'000);
  }
  return Fail(Code::kDenied, "the network is open: the name server {} answers", server);
}

}  // namespace bulkhead::guest
