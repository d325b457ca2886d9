#include "broker/sandboxes/local/warden_process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "agentlink/supervisor/warden.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::sandbox {
namespace {

// How long a signal gets to work. Only a process that is stuck in the kernel needs it.
constexpr Duration kSignalGrace = std::chrono::seconds(5);
constexpr auto kByPidfd = static_cast<idtype_t>(3);  // P_PIDFD, which glibc has from 2.36.

void Signal(const Fd& process, int signal, siginfo_t* info = nullptr) {
  if (process) syscall(SYS_pidfd_send_signal, process.get(), signal, info, 0);
}

// The mark tells the warden that this is no logout or shutdown.
void AskToStop(const Fd& warden) {
  siginfo_t info{};
  info.si_signo = SIGTERM;
  info.si_code = SI_QUEUE;
  info.si_value.sival_int = supervisor::kFromBroker;
  Signal(warden, SIGTERM, &info);
}

// Unlike ConnectUnix it never waits, whatever the supervisor has done to its listener.
Result<Fd> ConnectToSupervisor(const LifeFolder& folder) {
  BH_ASSIGN(const Fd parent, Open(folder.path, O_PATH | O_DIRECTORY));
  sockaddr_un address{.sun_family = AF_UNIX};
  (ProcPathOf(parent) / folder.link_socket().filename())
      .native()
      .copy(address.sun_path, sizeof address.sun_path - 1);
  Fd link(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (!link || setsockopt(link.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      connect(link.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return FailErrno("cannot reach its supervisor");
  }
  return link;
}

// The kernel's word for who sent the bytes that are waiting.
std::optional<ProcessId> SenderOn(const Fd& link) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  if (recvmsg(link.get(), &message, MSG_PEEK | MSG_CMSG_CLOEXEC) <= 0) return std::nullopt;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS) return std::nullopt;
  ucred sender{};
  std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
  return IdentifyProcess(sender.pid);
}

Task<> WaitUntilReadable(Loop& loop, const Fd& fd) {
  Watch watch(loop, fd.get());
  co_await watch.Readable();
}

}  // namespace

bool WardenWasInterrupted(const LifeFolder& folder) {
  const Result<std::string> log = ReadFile(folder.launch_log(), 64 * kKiB);
  return log && log->find(supervisor::kInterruptedLine) != std::string::npos;
}

bool WardenHasSignalPending(const LifeFolder& folder) {
  constexpr std::string_view kField = "\nShdPnd:";
  constexpr uint64_t kStopSignals = 1U << (SIGTERM - 1) | 1U << (SIGHUP - 1);
  const std::optional<ProcessId> warden = ReadProcessId(folder.warden());
  if (!warden) return false;
  const Result<std::string> status = ReadFile(Format("/proc/{}/status", warden->pid), 64 * kKiB);
  const size_t at = status ? status->find(kField) : std::string::npos;
  return at != std::string::npos &&
         (std::strtoull(status->c_str() + at + kField.size(), nullptr, 16) & kStopSignals) != 0;
}

Fd OpenWarden(const LifeFolder& folder) {
  const std::optional<ProcessId> id = ReadProcessId(folder.warden());
  return id ? OpenProcess(*id) : Fd();
}

Task<Result<Fd>> WardenProcess::Connect() {
  BH_CO_ASSIGN(Fd link, ConnectToSupervisor(folder_));
  co_await WaitUntilReadable(loop_, link);
  supervisor_ = SenderOn(link);
  co_return link;
}

std::optional<int32_t> WardenProcess::supervisor_pid() const {
  return supervisor_ ? std::optional(supervisor_->pid) : std::nullopt;
}

void WardenProcess::Destroy() {
  if (destroying_.empty()) destroying_.Spawn(KillEverHarder());
}

Task<> WardenProcess::KillEverHarder() {
  AskToStop(process_);
  Signal(process_, SIGCONT);
  Thaw();
  co_await loop_.Sleep(kSignalGrace);
  Thaw();  // A freeze may have been under way.
  Signal(process_, SIGKILL);
  if (supervisor_) Signal(OpenProcess(*supervisor_), SIGKILL);
  co_await loop_.Sleep(kSignalGrace);
  given_up_.Set();
}

// What the freezer of cgroups v1 holds takes no signal, not even SIGKILL.
void WardenProcess::Thaw() {
  const Result<std::string> state_file = ReadFile(folder_.freezer(), 4 * kKiB);
  if (!state_file) return;
  loop_.Offload([path = *state_file] {
    if (const Result<Fd> state = Open(path, O_WRONLY)) {
      static_cast<void>(WriteAll(state->get(), "THAWED"));
    }
  });
}

Task<> WardenProcess::WaitUntilGone() { co_await Unless(given_up_, WaitForProcesses()); }

Task<> WardenProcess::WaitForProcesses() {
  co_await WaitUntilReadable(loop_, process_);
  siginfo_t info{};
  waitid(kByPidfd, process_.get(), &info, WEXITED | WNOHANG);  // Fails for an adopted warden.
  // The supervisor outlasts only a warden that was killed, and then only while it cleans up.
  process_ = supervisor_ ? OpenProcess(*supervisor_) : Fd();
  if (!process_) co_return;
  Destroy();
  co_await WaitUntilReadable(loop_, process_);
}

}  // namespace bulkhead::sandbox
