#include "agentlink/supervisor/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "agentlink/supervisor/backlog.h"
#include "agentlink/supervisor/box.h"
#include "agentlink/supervisor/channels.h"
#include "agentlink/supervisor/commands.h"
#include "agentlink/supervisor/link.h"
#include "agentlink/supervisor/processes.h"
#include "agentlink/supervisor/setup.h"
#include "agentlink/supervisor/warden.h"
#include "base/format.h"
#include "protocol/link/command_io.h"

namespace bulkhead::supervisor {
namespace {

// How long to wait for what an agent wrote to its connections just before it ended to be passed on.
constexpr Duration kDeliveryGrace{1000};

// Dies of the signal itself, so that the warden of a `local` sandbox learns of it.
void DieOfSigterm() {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise(SIGTERM);
}

// The supervisor stays after the agent has ended, until the broker, which may be a later one, has
// heard how it ended and destroys the sandbox.
class Supervisor {
 public:
  Supervisor(Fd signals, RemoteBoxParts* box) : signals_(std::move(signals)), box_(box) {}

  void Run() {
    while (!leaving_) {
      const bool had_room = broker_ && broker_->link.has_room();
      const Poller poller = Wait();
      if (box_ == nullptr && poller.Ready(kListenerFd)) Accept();
      ReadSignals();
      detached_.EnforceDeadlines();
      if (!backlog_.full()) TakeOutput();
      ReadLink();
      if (box_ != nullptr) ServeRemoteBox(poller);
      TellDetached(detached_.count());
      WriteLink(poller, had_room);
    }
    KillAll();
    if (box_ == nullptr) DieOfSigterm();
  }

 private:
  // What belongs to one connection of a broker's, which in a remote box outlasts its streams.
  struct Connection {
    Connection(Fd socket, const PortListeners& listeners)
        : link(std::move(socket)), channels(link, listeners, nullptr) {}
    Connection(Callers& callers, const PortListeners& listeners)
        : channels(link, listeners, &callers) {}

    // A connection that has not resumed may belong to a broker that is long gone.
    bool is_open() const { return resumed && !is_over(); }
    // A remote box's connection goes on after the end, since the box has its files to send back.
    bool is_over() const { return told_end && link.resumption() == nullptr; }

    SupervisorLink link;
    LinkChannels channels;
    std::optional<Clock::time_point> tell_end_by;
    bool resumed = false;
    bool told_end = false;
    bool wants_detached = false;
    uint32_t told_detached = 0;
  };

  Poller Wait() const {
    Poller poller;
    box_ != nullptr ? box_->streams.Want(poller) : poller.Want(kListenerFd, POLLIN);
    if (box_ != nullptr) box_->callers.Want(poller);
    poller.Want(signals_.get(), POLLIN);
    if (!backlog_.full()) {
      for (const Fd& pipe : agent_.pipes) poller.Want(pipe.get(), POLLIN);
    }
    detached_.Want(poller);
    if (broker_) {
      const bool room = broker_->link.has_room();
      poller.Want(broker_->link.fd(), broker_->link.wants_to_write() ? POLLIN | POLLOUT : POLLIN);
      if (broker_->is_open()) {
        broker_->channels.Want(poller, room);
        if (room && backlog_.has_next()) poller.WakeAt({});
        if (room && ended_ && !broker_->told_end) {
          poller.WakeAt(broker_->tell_end_by.value_or(Clock::time_point()));
        }
      }
    }
    poller.Wait();
    return poller;
  }

  // A new connection replaces the old, whose broker is gone.
  void Accept() {
    Fd socket(accept4(kListenerFd, nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) return;
    broker_.emplace(std::move(socket), listeners_);
    Greet();
  }

  void Greet() {
    backlog_.Rewind();
    broker_->told_detached = detached_.count();
    broker_->link.Send(Hello{kLinkVersion, started_, detached_.count()});
    if (running_) broker_->link.Send(AgentRunning{});
  }

  void Attach(BrokerStreams::Arrival arrival) {
    if (arrival.is_new) {
      broker_.emplace(box_->callers, listeners_);
      Greet();
    }
    if (!broker_) return;
    StreamOpening ours = arrival.opening;
    ours.received = broker_->link.resumption()->received();
    send(arrival.socket.get(), ours.Encode().data(), StreamOpening::kSize,
         MSG_DONTWAIT | MSG_NOSIGNAL);
    if (!broker_->link.Resume(std::move(arrival.socket), arrival.opening)) Disconnect();
  }

  void ServeRemoteBox(const Poller& poller) {
    BrokerStreams& streams = box_->streams;
    for (BrokerStreams::Arrival& arrival : streams.Take(poller)) Attach(std::move(arrival));
    Resumption* const resumption = broker_ ? broker_->link.resumption() : nullptr;
    if (streams.Beat() && resumption != nullptr) resumption->Ping();
    if (resumption != nullptr && resumption->TakeHeard()) streams.NoteHeard();
    leaving_ |= streams.is_abandoned();
    for (const uint32_t caller : box_->callers.TakeDeparted(poller)) {
      if (broker_) broker_->link.Send(Departed{caller});
    }
  }

  // The supervisor stays even if it has not started the agent. The last broker may have died with
  // Start on its way, and only a Hello can tell the next broker that the agent never ran.
  void Disconnect() {
    broker_.reset();
    if (box_ != nullptr) box_->streams.EndConversation();
  }

  void ReadSignals() {
    signalfd_siginfo info{};
    while (read(signals_.get(), &info, sizeof info) > 0) leaving_ |= info.ssi_signo == SIGTERM;
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
      ReapedCommand(pid, ExitCodeOf(status));
      if (pid != agent_.pid) continue;
      End(WIFSIGNALED(status)
              ? AgentEnded{AgentOutcome::kSignalled, static_cast<uint8_t>(WTERMSIG(status))}
              : AgentEnded{AgentOutcome::kExited, static_cast<uint8_t>(WEXITSTATUS(status))});
    }
  }

  void ReapedCommand(pid_t pid, int exit_code) {
    if (broker_) broker_->channels.Reaped(pid, exit_code);
    detached_.Reaped(pid, exit_code);
  }

  void KillAll() {
    KillDescendants();
    ReapedCommand(CommandProcesses::kEveryProcess, 128 + SIGKILL);
  }

  void End(AgentEnded ended) {
    if (ended_) return;
    ended_ = std::move(ended);
    KillAll();
    while (TakeOutput()) continue;  // No writer is left, so this is at most what the pipes hold.
    agent_ = {};
  }

  bool TakeOutput() {
    bool some = detached_.TakeOutput();
    for (const StdStream stream : {StdStream::kStdout, StdStream::kStderr}) {
      some |= backlog_.AddFrom(stream, agent_.pipes[static_cast<size_t>(stream)]);
    }
    return some;
  }

  void ReadLink() {
    if (!broker_) return;
    if (broker_->link.Receive() == SupervisorLink::Received::kClosed) {
      return box_ != nullptr ? broker_->link.Cut() : Disconnect();
    }
    while (true) {
      const Result<std::optional<ToSupervisor>> next = broker_->link.Next();
      if (!next) return Disconnect();
      const std::optional<ToSupervisor>& frame = *next;
      if (!frame) return;
      if (!broker_->is_over()) std::visit([this](const auto& fields) { this->On(fields); }, *frame);
    }
  }

  // Data goes in rounds, a piece from each source, and only once the socket has taken the last
  // round. So no source holds up another by much. Without `had_room`, connections were not polled,
  // and a round would pass them over.
  void WriteLink(const Poller& poller, bool had_room) {
    if (!broker_) return;
    SupervisorLink& link = broker_->link;
    link.Flush();
    if (!broker_->is_open()) return;
    const bool room = had_room && link.has_room();
    if (link.unacknowledged() > 0) broker_->tell_end_by.reset();  // A slow stream takes its time.
    while (room && link.unsent() < link.piece()) {
      std::optional<AgentOutput> output = backlog_.Next();
      if (!output) break;
      link.Send(std::move(*output));
    }
    broker_->channels.Pump(poller, room);
    if (room && ended_ && !broker_->told_end && !backlog_.has_next()) TellEnd(*ended_);
    link.Flush();
  }

  void TellDetached(uint32_t count) {
    if (!broker_ || !broker_->wants_detached || !broker_->is_open()) return;
    if (std::exchange(broker_->told_detached, count) != count) {
      broker_->link.Send(DetachedCount{count});
    }
  }

  void TellEnd(const AgentEnded& ended) {
    std::optional<Clock::time_point>& deadline = broker_->tell_end_by;
    if (!deadline) deadline = Clock::now() + kDeliveryGrace;
    if (ended.outcome != AgentOutcome::kStopped && Clock::now() < deadline &&
        !broker_->channels.Delivered()) {
      return;
    }
    broker_->link.Send(ended);
    broker_->told_end = true;
  }

  Result<void> StartAgent(const Start& start) {
    BH_ASSIGN(socket_folder_, SetUp(start));
    for (const uint16_t port : start.ports) {
      BH_ASSIGN(std::vector<Fd> listeners, ListenOnLoopback(port));
      std::ranges::move(listeners, std::back_inserter(listeners_.sockets));
    }
    listeners_.own_user_only = start.shared_loopback.value_or(false);
    if (start.argv.empty()) return {};
    BH_ASSIGN(agent_, StartChild(AsStrings(start.argv)));
    agent_.pipes[STDIN_FILENO].Reset();
    return {};
  }

  void On(const Start& start) {
    if (std::exchange(started_, true) || ended_) return;
    if (const Result<void> result = StartAgent(start); !result) {
      return End({AgentOutcome::kNotStarted, 0, result.error().message});
    }
    running_ = true;
    broker_->link.Send(AgentRunning{});
  }

  void On(const Kept& kept) {
    backlog_.Forget(kept.offset);
    broker_->resumed = true;
    broker_->wants_detached |= kept.count_detached.value_or(false);
  }

  void On(const StopAgent& /*stop*/) { End({AgentOutcome::kStopped}); }

  // A command that comes too late is ignored. The broker ends its side of the channel when it hears
  // that the agent has ended.
  void On(const OpenExec& open) {
    if (!running_ || ended_) return;
    // The count is sent before the channel ends, so that the life never seems to have no command.
    if (open.detach) TellDetached(detached_.count() + 1);
    if (std::optional<CommandProcesses> processes = broker_->channels.Open(open)) {
      detached_.Add(std::move(*processes), open);
    }
  }

  void On(const DialPort& dial) {
    if (running_ && !ended_) broker_->channels.Open(dial);
  }

  void On(const Await& await) {
    if (box_ != nullptr) box_->callers.Await(await.caller);
  }

  void On(const Transfer& transfer) {
    if (box_ == nullptr) return;
    Result<Fd> socket = StartTransfer(transfer, box_->run);
    socket ? broker_->channels.Join(transfer.channel, std::move(*socket))
           : broker_->link.Send(Close{transfer.channel});
  }

  void On(const auto& frame) { broker_->channels.Take(frame); }

  Fd signals_;
  RemoteBoxParts* box_;
  Fd socket_folder_;
  PortListeners listeners_;
  std::optional<Connection> broker_;
  ChildProcess agent_;
  OutputBacklog backlog_;
  DetachedCommands detached_{backlog_};
  bool started_ = false;
  bool running_ = false;
  std::optional<AgentEnded> ended_;
  bool leaving_ = false;
};

// Returns the descriptor on which signals arrive.
Result<Fd> BecomeFirstProcess() {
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

// Set inside a user namespace, RLIMIT_NPROC counts only the processes of that namespace.
int ServeLocally(const std::vector<std::string>& process_cap) {
  if (!process_cap.empty()) {
    const rlim_t cap = std::strtoull(process_cap.front().c_str(), nullptr, 10);
    const rlimit limit{cap, cap};
    setrlimit(RLIMIT_NPROC, &limit);  // Fails only where the limit is lower already.
  }
  closefrom(kListenerFd + 1);
  fcntl(kListenerFd, F_SETFD, FD_CLOEXEC);
  fcntl(kListenerFd, F_SETFL, O_NONBLOCK);
  return Serve(nullptr);
}

bool HasListener() {
  int listening = 0;
  socklen_t size = sizeof listening;
  return getsockopt(kListenerFd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 &&
         listening != 0;
}

}  // namespace

int Serve(RemoteBoxParts* box) {
  Result<Fd> signals = BecomeFirstProcess();
  if (!signals) {
    std::fprintf(stderr, "%s\n", signals.error().message.c_str());
    return 1;
  }
  Supervisor(std::move(*signals), box).Run();
  return 0;
}

int Main(int argc, char** argv) {
  if (argc > 2 && HasListener()) {
    const std::string_view role = argv[2];
    if (role == "guard") return Guard({argv + 3, argv + argc});
    if (role == "serve") return ServeLocally({argv + 3, argv + argc});
  }
  std::fputs("agentlink: only the broker runs `supervise`; see agentlink --help\n", stderr);
  return ExitCodeFor(Code::kInvalid);
}

}  // namespace bulkhead::supervisor
