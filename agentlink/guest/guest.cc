#include "agentlink/guest/guest.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "agentlink/guest/boot.h"
#include "agentlink/guest/relay.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/result.h"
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

// A cluster accepts a network policy whether or not anything enforces it, and enforces it some time
// later. So this dials the name server in /etc/resolv.conf, which every pod can otherwise reach,
// until that fails. It gives up after 10 s.
Result<void> AwaitClosedNetwork() {
  BH_ASSIGN(const std::string server, FindNameServer());
  for (int tries = 0; tries < 40; ++tries) {
    BH_ASSIGN(const bool answers, Answers(server));
    if (!answers) return {};
    usleep(250'000);
  }
  return Fail(Code::kDenied, "the network is open: the name server {} answers", server);
}

constexpr const char* kProgram = "/run/bulkhead/bin/agentlink";
constexpr const char* kRun = "/run/bulkhead/run";

struct GuestMachine {
  bool has_vsock;
  const char* hostname;
  const char* lifetime;
  rlim_t processes;  // 0 for no limit.
};

void Report(const Result<void>& result) {
  if (!result) (void)WriteAll(STDERR_FILENO, Format("agentlink: {}\n", result.error().message));
}

template <class Work>
Result<pid_t> Fork(const Work& work) {
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot start a process");
  if (child > 0) return child;
  Report(work());
  _exit(1);
}

Result<void> BecomeSupervisor(const GuestMachine& machine) {
  // Nothing else runs as the agent's user, so the user's limit is the sandbox's.
  const rlimit processes{machine.processes, machine.processes};
  if (machine.processes != 0 && setrlimit(RLIMIT_NPROC, &processes) != 0) {
    return FailErrno("cannot limit processes");
  }
  int capability = 0;
  while (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0) ++capability;
  if (setgroups(0, nullptr) != 0 || setgid(kAgentId) != 0 || setuid(kAgentId) != 0 ||
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) {
    return FailErrno("cannot give up root");
  }
  execl(kProgram, kProgram, "box", kRun, "--lifetime", machine.lifetime, nullptr);
  return FailErrno("cannot run {}", kProgram);
}

Result<void> BecomeRelay(const GuestMachine& machine) {
  BH_TRY(SetKernelValue("/proc/self/oom_score_adj", "-1000"));
  const std::string link = Format("{}/link.sock", kRun);
  return machine.has_vsock ? RelayVsock(link) : RelaySerialPort(link);
}

Result<void> RunMachine(const GuestMachine& machine) {
  BH_TRY(Boot(machine.hostname));
  BH_ASSIGN(const pid_t supervisor, Fork([&] { return BecomeSupervisor(machine); }));
  BH_ASSIGN(const pid_t relay, Fork([&] { return BecomeRelay(machine); }));
  pid_t ended = 0;
  while (ended != supervisor && ended != relay) ended = wait(nullptr);
  sleep(1);  // For the relay to pass on the last frames.
  return {};
}

}  // namespace

int Main(std::span<char*> words) {
  const std::string_view verb = words.empty() ? "" : words[0];
  if (verb == "closed" && words.size() == 1) {
    const Result<void> closed = AwaitClosedNetwork();
    Report(closed);
    return closed ? 0 : 1;
  }
  if (verb != "boot" || words.size() != 5 || getpid() != 1 || !IsInitramfs()) {
    Report(Fail(Code::kInvalid, "`guest` is for sandbox providers; see `agentlink --help`"));
    return 2;
  }
  Report(RunMachine({.has_vsock = std::string_view(words[1]) == "vsock",
                     .hostname = words[2],
                     .lifetime = words[3],
                     .processes = std::strtoull(words[4], nullptr, 10)}));
  return reboot(RB_AUTOBOOT);  // Both QEMU and Firecracker exit instead.
}

}  // namespace bulkhead::guest
