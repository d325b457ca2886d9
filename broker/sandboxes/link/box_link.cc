#include "broker/sandboxes/link/box_link.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/backend/seed_delivery.h"
#include "protocol/link/command_io.h"

namespace bulkhead::sandbox {
namespace {

// How much output is taken between two Kept frames.
constexpr uint64_t kKeptStep = 32 * kKiB;
constexpr int kExitKilled = 128 + SIGKILL;

template <class Frame, class... Frames>
constexpr bool kIsOneOf = (std::is_same_v<std::decay_t<Frame>, Frames> || ...);

Error OutOfTurn() { return {Code::kInvalid, "a frame out of turn"}; }

// The environment may hold secrets, so it goes over the stream link and nowhere else.
supervisor::Start StartFrame(const LifeSpec& spec, const Layout& layout) {
  supervisor::Start start{.argv = supervisor::AsBytes(spec.agent.run),
                          .env = EnvironmentOf(spec, layout),
                          .workspace = layout.workspace,
                          .working_folder = WorkingFolderOf(spec, layout),
                          .socket = layout.socket,
                          .ports = spec.ports};
  if (spec.seed && !layout.seed.empty()) {
    start.seed = spec.seed->is_update ? layout.seed / kChangedFiles : layout.seed;
  }
  if (layout.shares_loopback) start.shared_loopback = true;
  return start;
}

Ending EndingOf(const supervisor::AgentEnded& ended, const LifeSpec& spec) {
  constexpr int kNotFound = 127;  // From a shell.
  switch (ended.outcome) {
    case supervisor::AgentOutcome::kExited:
      return {Cause::kExited, ended.number, ended.number == kNotFound ? SuggestTools(spec) : ""};
    case supervisor::AgentOutcome::kSignalled:
      return {Cause::kSignalled, ended.number};
    case supervisor::AgentOutcome::kNotStarted:
      return {Cause::kNoProgram, 0, Excerpt(ended.reason, 500)};
    case supervisor::AgentOutcome::kStopped:
      break;
  }
  return {Cause::kKilled};
}

}  // namespace

BoxLink::BoxLink(Loop& loop, const LifeSpec& spec, const BoxEvents& events, LinkListener& listener)
    : loop_(loop), spec_(spec), events_(events), listener_(listener) {}

void BoxLink::Open(Fd socket) {
  driver_.emplace(loop_, std::move(socket), std::bind_front(&BoxLink::Receive, this),
                  std::bind_front(&BoxLink::NoteEnd, this));
}

LinkDriver& BoxLink::OpenResumable() {
  is_resumable_ = true;
  return driver_.emplace(loop_, std::bind_front(&BoxLink::Receive, this),
                         std::bind_front(&BoxLink::NoteEnd, this));
}

void BoxLink::NoteEnd(const std::optional<Error>& error) {
  if (!error) return listener_.OnStreamEnded();
  listener_.OnViolation("its supervisor sent " + Excerpt(error->message, 200));
}

Result<void> BoxLink::GreetAndStart(const Layout& layout) {
  // The mark comes first, so that a later broker never starts an agent for a second time.
  BH_TRY(bulkhead::Open(LifeFolder{spec_.folder}.told(), O_WRONLY | O_CREAT));
  driver_->Send(StartFrame(spec_, layout));
  Greet();
  return {};
}

void BoxLink::GreetAgain() {
  if (spec_.log) kept_ = received_ = spec_.log->OffsetOf(spec_.number);
  Greet();
}

void BoxLink::Greet() {
  is_greeted_ = true;
  Send(supervisor::Kept{.offset = kept_, .count_detached = true});
  for (supervisor::ToSupervisor& frame : std::exchange(unsent_, {})) Send(std::move(frame));
}

void BoxLink::Send(supervisor::ToSupervisor frame) {
  if (!is_greeted_) return unsent_.push_back(std::move(frame));
  if (driver_) driver_->Send(frame);
}

std::unique_ptr<SandboxCommand> BoxLink::Run(std::vector<std::string> argv,
                                             CommandOptions options) {
  const uint64_t id = ++last_channel_;
  auto exec = std::make_unique<ExecChannel>(loop_, id, [this, id](supervisor::ToSupervisor frame) {
    if (std::holds_alternative<supervisor::Close>(frame)) execs_.erase(id);
    Send(std::move(frame));
  });
  execs_[id] = exec.get();
  if (why_cut_off_) {
    EndChannels(*why_cut_off_);
  } else {
    Send(supervisor::OpenExec{id, supervisor::AsBytes(argv), std::move(options.terminal),
                              options.timeout, options.detach});
  }
  return exec;
}

void BoxLink::Dial(uint16_t port, std::function<void(Result<Fd>)> done) {
  const uint64_t id = ++last_channel_;
  if (ports_.BeginDial(id, std::move(done))) Send(supervisor::DialPort{id, port});
}

void BoxLink::AwaitCaller(uint32_t caller) {
  if (awaited_callers_.insert(caller).second) Send(supervisor::Await{caller});
}

Result<Fd> BoxLink::BeginTransfer(supervisor::Transfer transfer) {
  BH_ASSIGN(SocketPair sockets, MakeSocketPair());
  if (!is_greeted_) driver_->Send(supervisor::Kept{});  // No data moves before the first Kept.
  transfer_channel_ = transfer.channel = ++last_channel_;
  driver_->Send(transfer);
  transfer_.emplace(loop_, *driver_, transfer.channel, std::move(sockets.ours),
                    [this] { transfer_.reset(); });
  return std::move(sockets.theirs);
}

void BoxLink::EndTransfer() {
  transfer_.reset();
  transfer_channel_.reset();
}

void BoxLink::StopAgent() {
  is_stopping_ = true;
  Send(supervisor::StopAgent{});
}

void BoxLink::Drain() {
  if (driver_) driver_->Drain();
}

void BoxLink::EndChannels(const std::string& why) {
  why_cut_off_ = why;
  for (const auto& [id, exec] : std::exchange(execs_, {})) {
    exec->Finish(kExitKilled, false,
                 Format("the command was cut off: {} {}\n", spec_.instance, why));
  }
  ports_.Close(Fail(Code::kGone, "{} {}", spec_.instance, why));
}

Result<void> BoxLink::Carry(const auto& frame) {
  using supervisor::Close, supervisor::Credit, supervisor::Data;
  if constexpr (kIsOneOf<decltype(frame), Data, Credit, Close>) {
    if (transfer_ && frame.channel == transfer_channel_) return transfer_->Take(frame);
  }
  return {};
}

// A channel may have been closed while a frame for it was on its way.
Result<void> BoxLink::On(const auto& frame) {
  if constexpr (kIsOneOf<decltype(frame), supervisor::Dialed, supervisor::Accepted>) {
    return ports_.Take(*driver_, frame);
  } else if constexpr (kIsOneOf<decltype(frame), supervisor::Close>) {
    return ports_.Pass(frame);
  } else {
    const auto entry = execs_.find(frame.channel);
    return entry == execs_.end() ? ports_.Pass(frame) : entry->second->Take(frame);
  }
}

Result<void> BoxLink::Receive(const supervisor::ToBroker& frame) {
  if (!is_listening_) return Fail(Code::kInvalid, "a frame after the end");
  if (transfer_channel_) {
    return std::visit([this](const auto& fields) { return this->Carry(fields); }, frame);
  }
  if (is_greeted_ == std::holds_alternative<supervisor::Hello>(frame)) return OutOfTurn();
  return std::visit([this](const auto& fields) { return this->On(fields); }, frame);
}

Result<void> BoxLink::On(const supervisor::Hello& hello) {
  if (hello.version != supervisor::kLinkVersion) {
    return Fail(Code::kUnsupported, "version {} of the stream link, and this broker speaks {}",
                hello.version, supervisor::kLinkVersion);
  }
  detached_ = hello.detached.value_or(0);
  listener_.OnHello(hello.started);
  return {};
}

Result<void> BoxLink::On(const supervisor::AgentRunning& /*running*/) {
  if (std::exchange(is_running_, true)) return OutOfTurn();
  listener_.OnRunning();
  return {};
}

Result<void> BoxLink::On(const supervisor::AgentOutput& output) {
  std::string_view data = output.data.data;
  if (output.stream == StdStream::kStdin || output.offset > UINT64_MAX - data.size()) {
    return Fail(Code::kInvalid, "output that no program could print");
  }
  // A piece is sent again if only part of it was in the log.
  received_ = std::max(received_, output.offset);
  data.remove_prefix(std::min<uint64_t>(received_ - output.offset, data.size()));
  if (spec_.log && !data.empty()) {
    spec_.log->Append(spec_.number, output.stream, std::clamp(output.at, Instant(), Now()),
                      received_, data);
  }
  received_ += data.size();
  if (received_ - kept_ >= kKeptStep) Send(supervisor::Kept{kept_ = received_});
  return {};
}

Result<void> BoxLink::On(const supervisor::AgentEnded& ended) {
  // An agent that never ran may have had only half of its seed copied.
  if (!is_running_) unlink(LifeFolder{spec_.folder}.stamp().c_str());
  listener_.OnAgentEnded(EndingOf(ended, spec_));
  return {};
}

Result<void> BoxLink::On(const supervisor::DetachedCount& count) {
  detached_ = count.commands;
  return {};
}

Result<void> BoxLink::On(const supervisor::Departed& departed) {
  if (awaited_callers_.erase(departed.caller) > 0) tasks_.Spawn(ReportDeparture(departed.caller));
  return {};
}

Task<> BoxLink::ReportDeparture(uint32_t caller) {
  co_await loop_.Yield();
  if (driver_ && events_.departed) events_.departed(caller);
}

Result<void> BoxLink::On(const supervisor::Exited& exited) {
  auto entry = execs_.extract(exited.channel);
  if (!entry) return {};
  // Why the life is being killed, such as for a limit, is settled only once it has ended.
  const bool is_cut_off = is_stopping_ && !exited.timed_out && exited.code == kExitKilled;
  entry.mapped()->Finish(
      exited.code, exited.timed_out,
      is_cut_off ? Format("the command was cut off: {} was ended; `bulkhead ps {}` says why\n",
                          spec_.instance, spec_.session)
                 : "");
  return {};
}

// A box that shares this host's files reaches the agent's socket without the link.
Result<void> BoxLink::On(const supervisor::Calling& calling) {
  return is_resumable_ ? ports_.Take(*driver_, calling) : OutOfTurn();
}

}  // namespace bulkhead::sandbox
