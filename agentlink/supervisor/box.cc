#include "agentlink/supervisor/box.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "agentlink/supervisor/processes.h"
#include "agentlink/supervisor/supervisor.h"
#include "agentlink/supervisor/tree_stream.h"
#include "base/format.h"

namespace bulkhead::supervisor {
namespace {

constexpr std::chrono::seconds kAttachTimeout{30};
constexpr useconds_t kAttachPause = 10'000;
constexpr double kLongestLifetime = 100 * 365 * 86'400.0;

int ExitWith(const std::string& message, int exit_code) {
  std::fprintf(stderr, "agentlink: %s\n", message.c_str());
  return exit_code;
}

std::optional<Duration> ParseLifetime(const std::string& word) {
  char* end = nullptr;
  const double seconds = std::strtod(word.c_str(), &end);
  if (*end != '\0' || !(seconds >= 0.1)) return std::nullopt;
  return Duration(static_cast<int64_t>(std::min(seconds, kLongestLifetime) * 1000));
}

// The link's socket appears last, and is already listening. So a socket that refuses a connection
// belongs to a dead supervisor.
Result<RemoteBoxParts> OpenBox(const RunFolder& run, Duration lifetime) {
  if (access("/proc/self/stat", R_OK) != 0) return FailErrno("a box needs /proc mounted");
  BH_ASSIGN(Fd agents, ListenUnix(run.agent_socket(), 0666));
  const std::string draft = run.link_socket().native() + ".new";
  BH_ASSIGN(Fd brokers, ListenUnix(draft, 0600));
  if (rename(draft.c_str(), run.link_socket().c_str()) != 0) {
    return FailErrno("cannot create {}", run.link_socket().native());
  }
  return RemoteBoxParts{run, BrokerStreams(std::move(brokers), lifetime),
                        Callers(std::move(agents))};
}

// The supervisor kills all that is below it when the agent ends. So it is a child of this process,
// which as the first of a box may have a provider's own daemons and streams below it.
int WaitForSupervisor(pid_t supervisor, const sigset_t& signals) {
  while (true) {
    if (sigwaitinfo(&signals, nullptr) == SIGTERM) {
      kill(supervisor, SIGTERM);
      kill(supervisor, SIGCONT);
    }
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
      if (pid != supervisor) continue;
      KillDescendants();
      return ExitCodeOf(status);
    }
  }
}

Result<int> RunBox(const std::string& folder, Duration lifetime) {
  // What starts this process may not be a shell, so the descriptors, the mask and the signals are
  // reset.
  closefrom(STDERR_FILENO + 1);
  for (int fd = 0; fd <= STDERR_FILENO;) {
    fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (fd < 0) return FailErrno("a box needs /dev/null");
    if (fd > STDERR_FILENO) close(fd);
  }
  umask(022);
  for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);

  std::error_code error;
  const RunFolder run{fs::absolute(folder, error)};
  if (!error) fs::create_directories(run.path, error);
  if (error) return SystemError(error.value(), "cannot create " + folder);
  BH_ASSIGN(const Fd lock, Open(run.lock(), O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return 0;

  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGCHLD, SIGHUP}) sigaddset(&signals, number);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t supervisor = fork();
  if (supervisor < 0) return FailErrno("cannot start the supervisor");
  if (supervisor == 0) {
    setsid();  // A terminal's hang-up, or a signal to a provider's group, is not meant for it.
    BH_ASSIGN(RemoteBoxParts box, OpenBox(run, lifetime));
    return Serve(&box);
  }
  // Whoever started us may be waiting for these to close.
  BH_ASSIGN(const Fd null, Open("/dev/null", O_RDWR));
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) dup2(null.get(), standard);
  return WaitForSupervisor(supervisor, signals);
}

// One direction of `attach`. Its descriptors may block or not: a provider chose them.
struct AttachPump {
  pollfd Wanted() const { return held.empty() ? pollfd{from, POLLIN} : pollfd{to, POLLOUT}; }

  // Returns false once either end has closed.
  bool Move() {
    if (held.empty()) {
      const ssize_t count = read(from, space.data(), space.size());
      if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
      held = {space.data(), static_cast<size_t>(count)};
    }
    const ssize_t count = write(to, held.data(), held.size());
    if (count < 0) return errno == EAGAIN || errno == EINTR;
    held.remove_prefix(count);
    return true;
  }

  int from = -1;
  int to = -1;
  std::array<char, kPiece> space{};
  std::string_view held;
};

void RelayUntilEnd(const Fd& link) {
  signal(SIGPIPE, SIG_IGN);
  // With blocking descriptors, a stream that is stalled one way would hold up the other way, and
  // hide its end.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, link.get()}) {
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
  }
  AttachPump in{STDIN_FILENO, link.get()};
  AttachPump out{link.get(), STDOUT_FILENO};
  while (true) {
    std::array<pollfd, 2> wanted = {in.Wanted(), out.Wanted()};
    poll(wanted.data(), wanted.size(), -1);
    if (wanted[1].revents != 0 && !out.Move()) return;
    if (wanted[0].revents != 0 && !in.Move()) return;
  }
}

constexpr int kTransferFd = 3;

// One of the folders that are sent back, and what it was like when it had arrived.
struct VolumePart {
  std::string Fingerprint() const {
    const Result<TreeSummary> summary = SummarizeTree({folder}, exclusions);
    return summary ? std::to_string(summary->fingerprint) : "";
  }

  bool IsUnchanged() const {
    const Result<std::string> then = ReadFile(record, kKiB);
    return then && !then->empty() && *then == Fingerprint();
  }

  std::string folder;
  fs::path record;
  Exclusions exclusions;
};

std::array<VolumePart, 2> PartsOf(const Transfer& transfer, const RunFolder& run) {
  std::vector<std::string> paths = transfer.excluded;
  // A provider may have put any of these in another.
  paths.insert(paths.end(), {transfer.workspace, transfer.home, run.path});
  const Exclusions exclusions(paths);
  return {{{transfer.workspace, run.path / "workspace.arrived", exclusions},
           {transfer.home, run.path / "home.arrived", exclusions}}};
}

Result<void> TakeFilesIn(const Transfer& transfer, const RunFolder& run) {
  const std::array<VolumePart, 2> parts = PartsOf(transfer, run);
  TreeReceiver receiver(kTransferFd, {.replaces = true, .exclusions = parts[0].exclusions});
  for (const VolumePart& part : parts) BH_TRY(receiver.Receive(part.folder));
  BH_TRY(receiver.Receive(run.kit()));
  for (const VolumePart& part : parts) BH_TRY(ReplaceFile(part.record, part.Fingerprint(), false));
  return {};
}

void SendFilesBack(const Transfer& transfer, const RunFolder& run) {
  for (const VolumePart& part : PartsOf(transfer, run)) {
    if (part.IsUnchanged()) {
      SendInPlaceOfTree(kTransferFd, TreeRecord::Kind::kUnchanged);
    } else if (!SendTree(kTransferFd, {part.folder}, part.exclusions)) {
      return;
    }
  }
}

}  // namespace

int BoxMain(const std::vector<std::string>& words) {
  const std::optional<Duration> lifetime =
      words.size() == 3 && words[1] == "--lifetime" ? ParseLifetime(words[2]) : std::nullopt;
  if (!lifetime) {
    return ExitWith("usage: agentlink box RUN --lifetime SECONDS", ExitCodeFor(Code::kInvalid));
  }
  const Result<int> exit_code = RunBox(words[0], *lifetime);
  return exit_code ? *exit_code : ExitWith(exit_code.error().message, 1);
}

int AttachMain(const std::vector<std::string>& words) {
  if (words.size() != 1)
    return ExitWith("usage: agentlink attach RUN", ExitCodeFor(Code::kInvalid));
  const fs::path socket = RunFolder{words[0]}.link_socket();
  const Clock::time_point deadline = Clock::now() + kAttachTimeout;
  while (access(socket.c_str(), F_OK) != 0 && errno == ENOENT && Clock::now() < deadline) {
    usleep(kAttachPause);
  }
  const Result<Fd> link = ConnectUnix(socket);
  if (!link) {
    return ExitWith("no `agentlink box` is to be reached: " + link.error().message, EX_UNAVAILABLE);
  }
  RelayUntilEnd(*link);
  return 0;
}

Result<Fd> StartTransfer(const Transfer& transfer, const RunFolder& run) {
  BH_ASSIGN(SocketPair sockets, MakeSocketPair());
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot start a process");
  if (child > 0) return std::move(sockets.ours);

  dup2(sockets.theirs.get(), kTransferFd);
  closefrom(kTransferFd + 1);
  if (transfer.back) {
    SendFilesBack(transfer, run);
  } else {
    const Result<void> taken = TakeFilesIn(transfer, run);
    static_cast<void>(WriteAll(kTransferFd, taken ? Transfer::kTaken : taken.error().message));
  }
  _exit(0);
}

}  // namespace bulkhead::supervisor
