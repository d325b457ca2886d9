#include "agentlink/supervisor/low_ports.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::supervisor {
namespace {

// Returns our end of a connection whose other end is `theirs`.
Result<Fd> ConnectAt(int theirs) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    return FailErrno("cannot make a socket");
  BH_CHECK(ends[0] == theirs);
  const Fd low(ends[1]);
  Fd ours(fcntl(low.get(), F_DUPFD_CLOEXEC, kBlockFd + 2));
  if (!ours) return FailErrno("cannot make a socket");
  return ours;
}

Result<void> EnterNetworkOf(const Fd& info) {
  constexpr std::string_view kField = "\"child-pid\":";
  BH_ASSIGN(const std::string json, ReadAll(info.get(), 64 * kKiB));
  const size_t at = json.find(kField);
  if (at == std::string::npos) return Fail(Code::kFailed, "bubblewrap made no sandbox");
  const auto pid = std::strtol(json.c_str() + at + kField.size(), nullptr, 10);
  BH_ASSIGN(const Fd network, Open(Format("/proc/{}/ns/net", pid), O_RDONLY));
  // Joining fails for the user namespace that we are in, so this is never the host's network.
  const Fd owner(ioctl(network.get(), NS_GET_USERNS));
  if (setns(owner.get(), CLONE_NEWUSER) != 0 || setns(network.get(), CLONE_NEWNET) != 0) {
    return FailErrno("cannot enter the sandbox's network");
  }
  return {};
}

Result<void> SetFirstPort(const Fd& info) {
  BH_TRY(EnterNetworkOf(info));
  BH_ASSIGN(const Fd setting, Open("/proc/sys/net/ipv4/ip_unprivileged_port_start", O_WRONLY));
  return WriteAll(setting.get(), "0");
}

}  // namespace

Result<void> OpenLowPorts() {
  BH_ASSIGN(const Fd info, ConnectAt(kInfoFd));
  BH_ASSIGN(const Fd block, ConnectAt(kBlockFd));
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot start a process");
  if (child > 0) return {};
  close(kInfoFd);
  close(kBlockFd);
  _exit(SetFirstPort(info) ? 0 : 1);  // Which closes `block`, and so lets the sandbox go on.
}

}  // namespace bulkhead::supervisor
