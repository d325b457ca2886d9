#include "broker/sandboxes/local/host_backend.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <sstream>

#include "base/format.h"
#include "base/process.h"
#include "base/text.h"
#include "broker/sandboxes/backend/spawn.h"
#include "protocol/wire/codec.h"

namespace bulkhead::sandbox {
namespace {

// How long a signal gets to work. Only a process that is stuck in the kernel needs it.
constexpr Duration kSignalGrace = std::chrono::seconds(5);
constexpr auto kByPidfd = static_cast<idtype_t>(3);  // P_PIDFD, which glibc has from 2.36.

void Signal(const Fd& process, int signal) {
  if (process) syscall(SYS_pidfd_send_signal, process.get(), signal, nullptr, 0);
}

void AskWardenToStop(const Fd& warden) {
  siginfo_t info{};
  info.si_signo = SIGTERM;
  info.si_code = SI_QUEUE;
  info.si_value.sival_int = supervisor::kFromBroker;
  if (warden) syscall(SYS_pidfd_send_signal, warden.get(), SIGTERM, &info, 0);
}

// Returns the pid that the warden has once it is in its cgroups, which may be that of a copy.
Result<pid_t> AwaitJoining(pid_t spawned, const Fd& warden, const LifeFolder& folder) {
  pid_t joined = 0;
  const bool has_joined = recv(warden.get(), &joined, sizeof joined, MSG_WAITALL) == sizeof joined;
  if (!has_joined) kill(spawned, SIGKILL);
  if (!has_joined || joined != spawned) waitpid(spawned, nullptr, 0);
  if (has_joined) return joined;
  const Result<std::string> log = ReadFile(folder.launch_log(), 64 * kKiB);
  if (!log || log->empty()) return Error{Code::kFailed, "its warden ended at once"};
  return Error{Code::kFailed, Excerpt(log->substr(0, log->find('\n')), 1000)};
}

// Returns the warden's pidfd. It does nothing until it has its plan, which is sent only after it
// is on record and confined, so no crash can leave a sandbox that the next broker cannot find.
Result<Fd> StartWarden(const std::filesystem::path& agentlink, const LifeSpec& spec,
                       supervisor::WardenPlan plan) {
  const LifeFolder folder{spec.folder};
  BH_ASSIGN(const Confines confines, spec.confine ? spec.confine() : Confines{});
  // The supervisor sets it, since only a limit that is set inside counts this sandbox alone.
  if (confines.own_processes) plan.argv.push_back(std::to_string(*confines.own_processes));
  BH_ASSIGN(const Fd listener, ListenUnix(folder.link_socket(), 0600));
  BH_ASSIGN(const Fd log, Open(folder.launch_log(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND));
  BH_ASSIGN(const Fd null, Open("/dev/null", O_RDWR));
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailErrno("cannot make a socket");
  }
  const Fd ours(ends[0]);
  Fd theirs(ends[1]);
  std::vector<std::string> argv{agentlink, "supervise", "guard"};
  argv.insert(argv.end(), confines.cgroups.begin(), confines.cgroups.end());
  BH_ASSIGN(pid_t pid, SpawnDetached(argv, {theirs.get(), null.get(), log.get(), listener.get()}));
  theirs.Reset();
  if (!confines.cgroups.empty()) {
    BH_ASSIGN(pid, AwaitJoining(pid, ours, folder));
  }

  const std::optional<ProcessId> id = IdentifyProcess(pid);
  Fd warden = id ? OpenProcess(*id) : Fd();
  const Result<void> ready =
      id && warden ? ReplaceFile(folder.warden(), Format("{} {}\n", id->pid, id->birth), false)
                   : FailErrno("cannot watch a sandbox's process (that needs Linux 5.3)");
  if (!ready) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    return ready.error();
  }
  confines.ApplyTo(pid);
  // If this falls short the warden exits, and its log says why.
  const std::string packed = wire::Encode(plan);
  send(ours.get(), packed.data(), packed.size(), MSG_NOSIGNAL);
  return warden;
}

// What the freezer of cgroups v1 holds takes no signal, not even SIGKILL.
void ThawForDestruction(Loop& loop, const LifeFolder& folder) {
  const Result<std::string> state_file = ReadFile(folder.freezer(), 4 * kKiB);
  if (!state_file) return;
  loop.Offload(
      [path = *state_file] {
        if (const Result<Fd> state = Open(path, O_WRONLY)) {
          static_cast<void>(WriteAll(state->get(), "THAWED"));
        }
      },
      [] {});
}

// Unlike ConnectUnix it never waits, whatever the supervisor has done to its listener.
Result<Fd> ConnectToSupervisor(const LifeFolder& folder) {
  BH_ASSIGN(const Fd parent, Open(folder.path, O_PATH | O_DIRECTORY));
  sockaddr_un address{.sun_family = AF_UNIX};
  Format("/proc/self/fd/{}/{}", parent.get(), folder.link_socket().filename().native())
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

class HostBox final : public Box {
 public:
  HostBox(Loop& loop, const HostBackend& backend, LifeFolder folder, Fd warden)
      : loop_(loop), backend_(backend), folder_(std::move(folder)), process_(std::move(warden)) {}

  void Connect(std::function<void(Result<Fd>)> done) override {
    Result<Fd> link = ConnectToSupervisor(folder_);
    if (!link) unreached_ = link.error().message;
    if (!link) return refusal_.Set({}, [done, error = link.error()] { done(error); });
    link_ = std::move(*link);
    link_watch_.emplace(loop_, link_.get()).WhenReadable([this, done = std::move(done)] {
      link_watch_.reset();
      supervisor_ = SenderOn(link_);
      done(std::move(link_));
    });
  }

  std::optional<int32_t> pid() const override {
    return supervisor_ ? std::optional(supervisor_->pid) : std::nullopt;
  }

  void Destroy() override {
    if (std::exchange(destroying_, true)) return;
    AskWardenToStop(process_);
    Signal(process_, SIGCONT);
    ThawForDestruction(loop_, folder_);
    patience_.Set(kSignalGrace, [this] {
      ThawForDestruction(loop_, folder_);  // A freeze may have been under way.
      Signal(process_, SIGKILL);
      if (supervisor_) Signal(OpenProcess(*supervisor_), SIGKILL);
      patience_.Set(kSignalGrace, [this] { Gone(); });
    });
  }

  void WhenGone(std::function<void()> gone) override {
    gone_ = std::move(gone);
    process_watch_.emplace(loop_, process_.get()).WhenReadable([this] { WardenEnded(); });
  }

  std::string ExplainFailure() const override {
    const Result<std::string> log = ReadFile(folder_.launch_log(), 64 * kKiB);
    std::vector<std::string> lines;
    std::istringstream text(log ? *log : "");
    for (std::string line; std::getline(text, line);) lines.push_back(Excerpt(line, 1000));
    if (!log) return log.error().message;
    if (lines.empty()) return unreached_.value_or(kUnexplainedFailure);
    return backend_.Explain(Join(lines, "; "));
  }

 private:
  void WardenEnded() {
    siginfo_t info{};
    waitid(kByPidfd, process_.get(), &info, WEXITED | WNOHANG);  // Fails for an adopted one.
    process_watch_.reset();
    // The supervisor outlasts only a warden that was killed, and then only while it cleans up.
    process_ = supervisor_ ? OpenProcess(*supervisor_) : Fd();
    if (!process_) return Gone();
    process_watch_.emplace(loop_, process_.get()).WhenReadable([this] { Gone(); });
    Destroy();
  }

  void Gone() {
    patience_.Cancel();
    process_watch_.reset();
    std::exchange(gone_, nullptr)();
  }

  Loop& loop_;
  const HostBackend& backend_;
  LifeFolder folder_;
  Fd process_;  // The one whose end we wait for.
  std::optional<Watch> process_watch_;
  Fd link_;  // Until the supervisor has spoken.
  std::optional<Watch> link_watch_;
  std::optional<ProcessId> supervisor_;
  std::optional<std::string> unreached_;  // Why Connect failed.
  Timer refusal_{loop_};
  Timer patience_{loop_};
  bool destroying_ = false;
  std::function<void()> gone_;
};

}  // namespace

std::optional<ProcessId> WardenOf(const LifeFolder& folder) {
  const Result<std::string> record = ReadFile(folder.warden(), 64);
  ProcessId id;
  if (record && std::istringstream(*record) >> id.pid >> id.birth) return id;
  return std::nullopt;
}

void HostBackend::Create(const LifeSpec& spec,
                         std::function<void(Result<std::unique_ptr<Box>>)> done) {
  const LifeFolder folder{spec.folder};
  const auto warden = std::make_shared<Result<Fd>>(Fd());
  loop_.Offload(
      [this, spec, warden] {
        Result<supervisor::WardenPlan> plan = Prepare(spec);
        *warden = plan ? StartWarden(options_.agentlink, spec, std::move(*plan)) : plan.error();
      },
      [this, folder, warden, done = std::move(done)] {
        if (!*warden) return done(warden->error());
        done(std::make_unique<HostBox>(loop_, *this, folder, std::move(**warden)));
      });
}

void HostBackend::Adopt(const LifeFolder& folder, std::function<void(std::unique_ptr<Box>)> done) {
  loop_.Post([this, folder, done = std::move(done)] {
    const std::optional<ProcessId> id = WardenOf(folder);
    Fd warden = id ? OpenProcess(*id) : Fd();
    done(warden ? std::make_unique<HostBox>(loop_, *this, folder, std::move(warden)) : nullptr);
  });
}

}  // namespace bulkhead::sandbox
