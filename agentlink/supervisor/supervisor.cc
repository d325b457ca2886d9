#include "agentlink/supervisor/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <map>

#include "agentlink/supervisor/backlog.h"
#include "agentlink/supervisor/command.h"
#include "agentlink/supervisor/link.h"
#include "agentlink/supervisor/pipes.h"
#include "agentlink/supervisor/processes.h"
#include "agentlink/supervisor/setup.h"
#include "agentlink/supervisor/warden.h"
#include "base/format.h"

namespace bulkhead::supervisor {
namespace {

Result<Child> SpawnBytes(const std::vector<wire::Bytes>& words) {
  std::vector<std::string> argv;
  argv.reserve(words.size());
  for (const wire::Bytes& word : words) argv.push_back(word.data);
  return Spawn(argv);
}

// The first process of a sandbox. It stays after the agent has ended, until the broker, which may
// be a later one, has heard how and destroys the sandbox.
class Supervisor {
 public:
  explicit Supervisor(Fd signals) : signals_(std::move(signals)) {}

  void Run() {
    while (!leaving_) {
      Wait();
      ReadSignals();
      ReadOutput();
      ReadLink();
      WriteLink();
    }
    commands_.clear();
    KillDescendants();
  }

 private:
  // What belongs to one connection of a broker's.
  struct Connection {
    explicit Connection(Fd socket) : link(std::move(socket)) {}

    SupervisorLink link;
    bool resumed = false;
    bool told_end = false;
  };

  void Wait() {
    std::vector<pollfd> wanted = {{kListenerFd, POLLIN, 0}, {signals_.get(), POLLIN, 0}};
    if (broker_) {
      const int16_t events = broker_->link.unsent() > 0 ? POLLIN | POLLOUT : POLLIN;
      wanted.push_back({broker_->link.fd(), events, 0});
    }
    if (!backlog_.full()) {
      for (const Fd& pipe : agent_.pipes) wanted.push_back({pipe.get(), POLLIN, 0});
    }
    for (const auto& [channel, command] : commands_) command.Wanted(wanted);
    poll(wanted.data(), wanted.size(), -1);
    if (wanted[0].revents != 0) Accept();
  }

  // A new connection replaces the old, whose broker is gone.
  void Accept() {
    Fd socket(accept4(kListenerFd, nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) return;
    commands_.clear();
    backlog_.Rewind();
    broker_.emplace(std::move(socket));
    broker_->link.Send(Hello{kLinkVersion, started_});
    if (running_) broker_->link.Send(Running{});
  }

  void Disconnect() {
    commands_.clear();
    broker_.reset();
    leaving_ |= !started_;  // No other broker would start the agent.
  }

  void ReadSignals() {
    signalfd_siginfo info{};
    while (read(signals_.get(), &info, sizeof info) > 0) leaving_ |= info.ssi_signo == SIGTERM;
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) Reaped(pid, status);
  }

  void Reaped(pid_t pid, int status) {
    for (auto& [channel, command] : commands_) {
      if (!command.finished() && command.pid() == pid) command.Finish(ExitCodeOf(status));
    }
    if (pid != agent_.pid) return;
    End(WIFSIGNALED(status) ? Ended{Outcome::kSignalled, static_cast<uint8_t>(WTERMSIG(status))}
                            : Ended{Outcome::kExited, static_cast<uint8_t>(WEXITSTATUS(status))});
  }

  void End(Ended ended) {
    if (ended_) return;
    ended_ = std::move(ended);
    KillDescendants();
    for (auto& [channel, command] : commands_) {
      if (!command.finished()) command.Finish(128 + SIGKILL);
    }
    while (TakeOutput()) continue;  // No writer is left, so this is at most what the pipes hold.
    agent_ = {};
  }

  void ReadOutput() {
    if (!backlog_.full()) TakeOutput();
  }

  bool TakeOutput() {
    bool some = false;
    for (const Stream stream : {Stream::kStdout, Stream::kStderr}) {
      std::string data = ReadSome(agent_.pipes[static_cast<size_t>(stream)], kPiece);
      if (data.empty()) continue;
      backlog_.Add(stream, std::move(data));
      some = true;
    }
    return some;
  }

  void ReadLink() {
    if (!broker_) return;
    if (broker_->link.Receive() == SupervisorLink::Received::kClosed) return Disconnect();
    while (true) {
      const Result<std::optional<ToSupervisor>> next = broker_->link.Next();
      if (!next) return Disconnect();
      const std::optional<ToSupervisor>& frame = *next;
      if (!frame) return;
      std::visit([this](const auto& fields) { On(fields); }, *frame);
    }
  }

  void WriteLink() {
    if (!broker_) return;
    SupervisorLink& link = broker_->link;
    for (auto entry = commands_.begin(); entry != commands_.end();) {
      entry = entry->second.Pump(link) ? std::next(entry) : commands_.erase(entry);
    }
    link.Flush();
    // Output goes only as fast as the socket takes it, so that it never delays a channel by much.
    while (broker_->resumed && link.unsent() == 0 && !broker_->told_end) {
      if (std::optional<Output> output = backlog_.Next()) {
        link.Send(std::move(*output));
      } else if (ended_) {
        link.Send(*ended_);
        broker_->told_end = true;
      } else {
        break;
      }
      link.Flush();
    }
  }

  Result<void> StartAgent(const Start& start) {
    BH_ASSIGN(socket_folder_, SetUp(start));
    if (start.argv.empty()) return {};
    BH_ASSIGN(agent_, SpawnBytes(start.argv));
    agent_.pipes[STDIN_FILENO].Reset();
    return {};
  }

  void On(const Start& start) {
    if (std::exchange(started_, true) || ended_) return;
    if (const Result<void> result = StartAgent(start); !result) {
      return End({Outcome::kNotStarted, 0, result.error().message});
    }
    running_ = true;
    broker_->link.Send(Running{});
  }

  void On(const Kept& kept) {
    backlog_.Forget(kept.offset);
    broker_->resumed = true;
  }

  void On(const Stop& /*stop*/) { End({Outcome::kStopped}); }

  void On(const OpenExec& open) {
    if (!running_ || ended_) return;  // The broker ends its side when it hears of the end.
    Result<Child> child = SpawnBytes(open.argv);
    if (child) {
      commands_.try_emplace(open.channel, open.channel, std::move(*child));
      return;
    }
    const uint8_t code = child.error().code == Code::kNotFound ? 127 : 126;
    broker_->link.Send(Data{open.channel, Stream::kStderr, {child.error().message + "\n"}});
    broker_->link.Send(Exited{open.channel, code});
  }

  void On(const Data& data) {
    if (auto entry = commands_.find(data.channel); entry != commands_.end()) {
      entry->second.Take(data);
    }
  }

  void On(const Credit& credit) {
    if (auto entry = commands_.find(credit.channel); entry != commands_.end()) {
      entry->second.Grant(credit.bytes);
    }
  }

  void On(const Close& close) { commands_.erase(close.channel); }

  Fd signals_;
  Fd socket_folder_;
  std::optional<Connection> broker_;
  Child agent_;
  Backlog backlog_;
  std::map<uint64_t, Command> commands_;
  bool started_ = false;
  bool running_ = false;
  std::optional<Ended> ended_;
  bool leaving_ = false;
};

// Returns the descriptor on which signals arrive.
Result<Fd> TakeCharge() {
  closefrom(kListenerFd + 1);
  fcntl(kListenerFd, F_SETFD, FD_CLOEXEC);
  fcntl(kListenerFd, F_SETFL, O_NONBLOCK);
  signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  if (getpid() == 1) {
    // No signal from inside reaches a namespace's first process. This keeps out debuggers too.
    prctl(PR_SET_DUMPABLE, 0);
  } else {
    // No namespace will end the agent's processes for us, even if the warden is killed.
    sigaddset(&signals, SIGTERM);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
  }
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  Fd fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd) return FailErrno("cannot wait for signals");
  // Our standard descriptors lead to the host.
  BH_ASSIGN(const Fd null, Open("/dev/null", O_RDWR));
  for (int standard = 0; standard < 3; ++standard) dup2(null.get(), standard);
  return fd;
}

int Serve() {
  Result<Fd> signals = TakeCharge();
  if (!signals) {
    std::fprintf(stderr, "%s\n", signals.error().message.c_str());
    return 1;
  }
  Supervisor(std::move(*signals)).Run();
  return 0;
}

bool HasListener() {
  int listening = 0;
  socklen_t size = sizeof listening;
  return getsockopt(kListenerFd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 &&
         listening != 0;
}

}  // namespace

int Main(int argc, char** argv) {
  const std::string_view role = argv[argc - 1];
  if (role == "guard" && HasListener()) return Guard();
  if (role == "serve" && HasListener()) return Serve();
  std::fputs("agentlink: only the broker runs `supervise`; see agentlink --help\n", stderr);
  return ExitCodeFor(Code::kInvalid);
}

}  // namespace bulkhead::supervisor
