#include "agentlink/guest/guest.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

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

constexpr uid_t kAgentId = 1000;

// Opens a device, and waits for it, since a driver makes its device a moment after it is loaded.
Result<Fd> AwaitDevice(const char* path, int flags) {
  for (int tries = 0; tries < 3000; ++tries) {
    if (Result<Fd> device = Open(path, flags)) return device;
    usleep(10'000);
  }
  return Fail(Code::kNotFound, "the guest has no {}; its kernel needs virtio drivers", path);
}

// The port's name has the number of its virtio device, so it is searched for.
Result<Fd> OpenSerialPort() {
  for (int tries = 0; tries < 1500; ++tries) {
    glob_t found{};
    const std::string path = glob("/dev/vport*p1", 0, nullptr, &found) == 0 ? *found.gl_pathv : "";
    globfree(&found);
    if (!path.empty()) return AwaitDevice(path.c_str(), O_RDWR | O_NONBLOCK);
    usleep(20'000);
  }
  return Fail(Code::kNotFound, "the guest has no serial port; its kernel needs virtio_console");
}

Result<void> SetKernelValue(const char* path, std::string_view value) {
  BH_ASSIGN(const Fd file, Open(path, O_WRONLY));
  return WriteAll(file.get(), value);
}

Result<void> Mount(const char* type, const char* source, const char* target, unsigned long flags,
                   const char* options = "") {
  mkdir(target, 0755);
  if (mount(source, target, type, flags, options) == 0) return {};
  return FailErrno("the guest's kernel cannot mount {} on {}", type, target);
}

// The modules are numbered so that each comes after those that it needs.
Result<void> LoadModules() {
  for (int number = 0;; ++number) {
    const std::string path = Format("/modules/{}", number);
    const Result<Fd> file = Open(path, O_RDONLY);
    if (!file) return {};
    if (syscall(SYS_finit_module, file->get(), "", 0) != 0 && errno != EEXIST) {
      return FailErrno("the guest's kernel refused a module; are both of the same version?");
    }
    unlink(path.c_str());
  }
}

Result<void> ChangeRoot() {
  BH_TRY(AwaitDevice("/dev/vda", O_RDONLY));
  BH_TRY(AwaitDevice("/dev/vdb", O_RDONLY));
  BH_TRY(Mount("squashfs", "/dev/vda", "/template", MS_RDONLY));
  BH_TRY(Mount("ext4", "/dev/vdb", "/disk", MS_NOATIME, "noinit_itable"));
  if (mkdir("/disk/top", 0755) != 0 || mkdir("/disk/work", 0755) != 0 ||
      chown("/disk/top", kAgentId, kAgentId) != 0) {
    return FailErrno("cannot write to the guest's disk");
  }
  BH_TRY(Mount("overlay", "overlay", "/new", MS_NOSUID | MS_NODEV,
               "lowerdir=/added:/template,upperdir=/disk/top,workdir=/disk/work"));
  if (chdir("/new") != 0 || mount(".", "/", nullptr, MS_MOVE, nullptr) != 0 || chroot(".") != 0 ||
      chdir("/") != 0) {
    return FailErrno("cannot change root");
  }
  return {};
}

Result<void> MountKernelFolders() {
  constexpr unsigned long kPlain = MS_NOSUID | MS_NODEV | MS_NOEXEC;
  BH_TRY(Mount("proc", "proc", "/proc", kPlain));
  BH_TRY(Mount("sysfs", "sysfs", "/sys", kPlain | MS_RDONLY));
  BH_TRY(Mount("devtmpfs", "dev", "/dev", MS_NOSUID));
  BH_TRY(Mount("devpts", "devpts", "/dev/pts", MS_NOSUID, "ptmxmode=0666"));
  BH_TRY(Mount("tmpfs", "shm", "/dev/shm", MS_NOSUID | MS_NODEV));
  for (const auto& [link, target] : {std::pair("/dev/fd", "/proc/self/fd"),
                                     {"/dev/stdin", "fd/0"},
                                     {"/dev/stdout", "fd/1"},
                                     {"/dev/stderr", "fd/2"}}) {
    if (symlink(target, link) != 0) return FailErrno("cannot create {}", link);
  }
  return {};
}

Result<void> RaiseLoopback() {
  const Fd any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  std::memcpy(request.ifr_name, "lo", 3);
  request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  if (ioctl(any.get(), SIOCSIFFLAGS, &request) != 0) return FailErrno("cannot raise the loopback");
  return SetKernelValue("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

bool IsInitramfs() { return access("/added/run/bulkhead", F_OK) == 0; }

// Boots a microVM: from the initramfs that providers/vm_image.py packs, to a system that an agent
// can use.
//
// Loads /modules, and changes root to an overlay of the template (the first disk), the files in
// /added, and what the agent writes (the second disk).
Result<void> Boot(std::string_view hostname) {
  BH_TRY(Mount("devtmpfs", "dev", "/dev", MS_NOSUID));
  BH_TRY(LoadModules());
  BH_TRY(ChangeRoot());
  BH_TRY(MountKernelFolders());
  if (sethostname(hostname.data(), hostname.size()) != 0) return FailErrno("cannot name the host");
  // A user namespace would give the agent capabilities. A kernel may have none to limit.
  (void)SetKernelValue("/proc/sys/user/max_user_namespaces", "0");
  return RaiseLoopback();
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
  if (machine.has_vsock) return RelayVsock(link);
  BH_ASSIGN(const Fd port, OpenSerialPort());
  return RelaySerialPort(port, link);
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
