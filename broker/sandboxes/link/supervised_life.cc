#include "broker/sandboxes/link/supervised_life.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/environment.h"
#include "broker/sandboxes/backend/options.h"
#include "broker/sandboxes/backend/seed_delivery.h"
#include "broker/sandboxes/link/exec_channel.h"
#include "broker/sandboxes/link/link_driver.h"
#include "broker/sandboxes/link/ports.h"
#include "broker/sandboxes/link/reconnector.h"
#include "broker/sandboxes/link/start_frame.h"
#include "broker/sandboxes/link/volume_transfer.h"
#include "broker/sandboxes/local/interruption.h"
#include "protocol/link/words.h"
#include "protocol/wire/codec.h"
#include "topologies/sandbox_fit.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;

// For the supervisor of a box to answer.
constexpr Duration kHelloTimeout = std::chrono::minutes(2);
// For a supervisor to hand over the last output, before its box is destroyed around it.
constexpr Duration kStopGrace = std::chrono::seconds(2);
// So that an agent that floods the broker with failures cannot keep it reading files.
constexpr Duration kWardenCheckInterval{10};
// How much output is taken between two Kept frames.
constexpr uint64_t kKeptStep = 32 * kKiB;

Result<SeedDelivery> PrepareLife(const LifeSpec& spec, const fs::path& home) {
  BH_TRY(topologies::CheckFit(spec.agent, home));
  BH_TRY(PrepareAgentSocket(spec.folder));
  return PrepareSeed(spec);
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

template <class Frame>
constexpr bool kIsOfConnection =
    std::is_same_v<Frame, supervisor::Data> || std::is_same_v<Frame, supervisor::Credit> ||
    std::is_same_v<Frame, supervisor::Close>;

bool KeepsVolume(const LifeSpec& spec) {
  return !spec.agent.fresh || spec.agent.keep != topologies::Keep::kNever;
}

class SupervisedLife final : public Life {
 public:
  SupervisedLife(Loop& loop, Backend& backend, LifeSpec spec, LifeEvents events)
      : loop_(loop), backend_(backend), spec_(std::move(spec)), events_(std::move(events)) {}

  ~SupervisedLife() override { EndChannels(); }

  void Start(const fs::path& home) {
    const auto seed = std::make_shared<Result<SeedDelivery>>(SeedDelivery());
    loop_.Offload([seed, home, spec = spec_] { *seed = PrepareLife(spec, home); },
                  [this, seed, alive = std::weak_ptr(alive_)] {
                    if (alive.expired()) return;
                    if (killing_) return Conclude({Cause::kKilled});
                    if (!*seed) return Conclude({Cause::kNoSandbox, 0, seed->error().message});
                    spec_.seed = (*seed)->seed;
                    for (const std::string& conflict : (*seed)->conflicts) {
                      if (spec_.log) spec_.log->Note(spec_.number, conflict);
                    }
                    Create();
                  });
  }

  void Adopt() {
    adopted_ = true;
    backend_.Adopt(folder_, [this, alive = std::weak_ptr(alive_)](std::unique_ptr<Box> box) {
      if (alive.expired()) return;
      if (box) Own(std::move(box));
      if (const Result<std::string> packed = ReadFile(folder_.ending(), 64 * kKiB)) {
        if (const Result<Ending> ending = wire::Decode<Ending>(*packed)) return Conclude(*ending);
      }
      if (access(folder_.told().c_str(), F_OK) != 0) return Conclude({Cause::kNeverRan});
      box_ ? Connect() : Conclude({CauseOfVanishing(), 0, "its sandbox is gone"});
    });
  }

  void Kill() override {
    if (ending_ || std::exchange(killing_, true)) return;
    if (box_ && !greeted_ && !adopted_) return Conclude({Cause::kKilled});  // Nothing has run.
    if (heard_) return tether_ ? void() : Conclude(*heard_);
    Send(supervisor::StopAgent{});
    AwaitStop();
  }

  bool is_ending() const override { return ending_ || heard_ || is_unlinked_; }

  bool IsInterrupted() const override {
    if (ending_ && ending_->cause == Cause::kInterrupted) return true;
    if (killing_ || backend_.is_remote()) return false;
    const auto now = std::chrono::steady_clock::now();
    if (is_interrupted_ || now < next_warden_check_) return is_interrupted_;
    next_warden_check_ = now + kWardenCheckInterval;
    // Once the box is being destroyed, a pending signal may be our own.
    const bool is_destroyed = ending_ || is_unlinked_;
    is_interrupted_ =
        (!is_destroyed && WardenHasSignalPending(folder_)) || WardenWasInterrupted(folder_);
    return is_interrupted_;
  }

  std::optional<int32_t> pid() const override { return box_ ? box_->pid() : std::nullopt; }

  std::unique_ptr<SandboxCommand> Run(std::vector<std::string> argv,
                                      CommandOptions options) override {
    const uint64_t id = ++last_channel_;
    auto exec =
        std::make_unique<ExecChannel>(loop_, id, [this, id](supervisor::ToSupervisor frame) {
          if (std::holds_alternative<supervisor::Close>(frame)) execs_.erase(id);
          Send(std::move(frame));
        });
    execs_[id] = exec.get();
    alive_ && !heard_
        ? Send(supervisor::OpenExec{id, supervisor::AsBytes(argv), std::move(options.terminal),
                                    options.timeout, options.detach})
        : EndChannels();
    return exec;
  }

  void Dial(uint16_t port, std::function<void(Result<Fd>)> done) override {
    const uint64_t id = ++last_channel_;
    if (ports_.BeginDial(id, std::move(done))) Send(supervisor::DialPort{id, port});
  }

  size_t visitors() const override { return execs_.size() + ports_.dialed(); }

  size_t detached() const override { return detached_; }

  void AwaitCaller(uint32_t caller) override {
    if (awaited_.insert(caller).second) Send(supervisor::Await{caller});
  }

 private:
  // A remote box has its grace, since its files would go with it.
  void AwaitStop() {
    if (tether_)
      return deadline_.Set(box_->remote().grace, [this] {
        Conclude(EndingUnheard("it did not stop within its `grace`"));
      });
    deadline_.Set(kStopGrace, [this] { box_ ? box_->Destroy() : Conclude({Cause::kKilled}); });
  }

  void Create() {
    backend_.Create(spec_, [this, alive = std::weak_ptr(alive_)](Result<std::unique_ptr<Box>> box) {
      if (alive.expired()) return box ? (*box)->Destroy() : void();
      if (!box) return Conclude({Cause::kNoSandbox, 0, box.error().message});
      Own(std::move(*box));
      killing_ ? Conclude({Cause::kKilled}) : Connect();
    });
  }

  void Own(std::unique_ptr<Box> box) {
    box_ = std::move(box);
    box_->WhenGone([this] { OnGone(); });
  }

  // Without a link the box is of no use. How the life ended is decided once it has gone.
  void Connect() {
    if (backend_.is_remote()) return ConnectRemotely();
    if (!killing_) {
      deadline_.Set(kHelloTimeout, [this] {
        Conclude({adopted_ ? Cause::kLost : Cause::kNoSandbox, 0,
                  "its supervisor did not answer within " + FormatDuration(kHelloTimeout)});
      });
    }
    box_->Connect([this](Result<Fd> socket) {
      if (!socket) return box_->Destroy();
      link_.emplace(
          loop_, std::move(*socket),
          [this](const supervisor::ToBroker& frame) { return Receive(frame); },
          [this](const std::optional<Error>& error) {
            is_unlinked_ = true;
            error ? Distrust(*error) : box_->Destroy();
          });
    });
  }

  void ConnectRemotely() {
    link_.emplace(
        loop_, [this](const supervisor::ToBroker& frame) { return Receive(frame); },
        [this](const std::optional<Error>& error) {
          error ? Distrust(*error) : tether_->Reattach("the stream ended");
        });
    tether_.emplace(loop_, *box_, *link_, !adopted_,
                    [this](const Error& why) { OnUnreachable(why); });
    if (killing_) AwaitStop();
  }

  void Distrust(const Error& error) {
    const std::string why = "its supervisor sent " + Excerpt(error.message, 200);
    Conclude(tether_ && greeted_ ? EndingUnheard(why) : Ending{Cause::kLost, 0, why});
  }

  void OnUnreachable(const Error& why) {
    if (why.code == Code::kGone) return box_->Destroy();
    if (!greeted_ && !adopted_) return Conclude({Cause::kNoSandbox, 0, why.message});
    // Its provider may be as far out of reach, and its work must not wait for that. Nothing can
    // be heard from the box any more, so it is left to Reap.
    Record(EndingUnheard(why.message));
    Finish(false);
  }

  void Send(supervisor::ToSupervisor frame) {
    if (!greeted_) return waiting_.push_back(std::move(frame));
    if (link_) link_->Send(frame);
  }

  Result<void> Receive(const supervisor::ToBroker& frame) {
    if (ending_) return Fail(Code::kInvalid, "a frame after the end");
    if (transfer_) return std::visit([this](const auto& fields) { return Carry(fields); }, frame);
    if (greeted_ == std::holds_alternative<supervisor::Hello>(frame)) {
      return Fail(Code::kInvalid, "a frame out of turn");
    }
    return std::visit([this](const auto& fields) { return this->On(fields); }, frame);
  }

  // While files are on their way no agent runs, and so nothing else is listened to.
  Result<void> Carry(const auto& frame) {
    if constexpr (kIsOfConnection<std::decay_t<decltype(frame)>>) {
      if (frame.channel == transfer_->channel()) return transfer_->Take(frame);
    }
    return {};
  }

  void Transfer(VolumeTransfer::Way way, std::function<void(Result<void>)> done) {
    transfer_.emplace(loop_, *link_, ++last_channel_, spec_, box_->remote(), way,
                      [this, done = std::move(done)](Result<void> result) {
                        transfer_.reset();
                        done(std::move(result));
                      });
  }

  Result<void> On(const supervisor::Hello& hello) {
    if (hello.version != supervisor::kLinkVersion) {
      return Fail(Code::kUnsupported, "version {} of the stream link, and this broker speaks {}",
                  hello.version, supervisor::kLinkVersion);
    }
    detached_ = hello.detached.value_or(0);
    if (adopted_ && !hello.started) {
      Conclude({Cause::kNeverRan});
    } else if (adopted_ || !tether_) {
      Greet();
    } else {
      link_->Send(supervisor::Kept{});  // No data moves before the first.
      Transfer(VolumeTransfer::Way::kOut, [this](const Result<void>& sent) {
        sent
            ? Greet()
            : Conclude({Cause::kNoSandbox, 0, "cannot copy its files in: " + sent.error().message});
      });
    }
    return {};
  }

  void Greet() {
    greeted_ = true;
    if (!killing_) deadline_.Cancel();
    if (!adopted_) {
      if (const Result<Fd> told = Open(folder_.told(), O_WRONLY | O_CREAT); !told) {
        return Conclude({Cause::kNoSandbox, 0, told.error().message});
      }
      supervisor::Start start =
          StartFrame(spec_, tether_ ? RemoteLayout(box_->remote()) : backend_.LayoutOf(spec_));
      if (spec_.seed && spec_.seed->is_update) {
        start.seed = fs::path(*start.seed) / kChangedFiles;
      } else if (tether_) {
        start.seed.reset();  // It went with the volume.
      }
      Send(std::move(start));
    }
    if (adopted_ && spec_.log) kept_ = received_ = spec_.log->OffsetOf(spec_.number);
    Send(supervisor::Kept{.offset = kept_, .count_detached = true});
    for (supervisor::ToSupervisor& frame : std::exchange(waiting_, {})) Send(std::move(frame));
  }

  Result<void> On(const supervisor::AgentRunning& /*running*/) {
    if (std::exchange(running_, true)) return Fail(Code::kInvalid, "a frame out of turn");
    // A remote life's seed is not in the volume until that has come back.
    if (!tether_) ConfirmSeed(spec_);
    started_turn_.Set({}, [this] { TellStarted(); });
    return {};
  }

  Result<void> On(const supervisor::AgentOutput& output) {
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

  Result<void> On(const supervisor::AgentEnded& ended) {
    const Ending ending = EndingOf(ended, spec_);
    if (!running_) unlink(folder_.stamp().c_str());  // Its seed may be half copied.
    if (heard_) return {};
    if (!tether_) {
      AwaitInterruption(ending);
    } else {
      KeepsVolume(spec_) ? Fetch(ending) : Conclude(ending);
    }
    return {};
  }

  // The ending is not recorded meanwhile, so a later broker that finds no sandbox blames the host.
  void AwaitInterruption(const Ending& ending) {
    const Duration grace =
        killing_ || !events_.agent_ended ? Duration() : events_.agent_ended(ending);
    if (grace == Duration()) return Conclude(ending);
    heard_ = ending;
    EndChannels();
    deadline_.Set(grace, [this, ending] { Conclude(ending); });
  }

  Result<void> On(const supervisor::DetachedCount& count) {
    detached_ = count.commands;
    return {};
  }

  // The ending is not recorded until the files are back, so a later broker would fetch them too.
  void Fetch(const Ending& ending) {
    heard_ = ending;
    deadline_.Cancel();
    EndChannels();
    Transfer(VolumeTransfer::Way::kBack, [this, ending](const Result<void>& fetched) {
      Conclude(fetched ? ending : EndingUnheard(fetched.error().message));
    });
  }

  Result<void> On(const supervisor::Departed& departed) {
    if (awaited_.erase(departed.caller) == 0) return {};
    loop_.Post([this, alive = std::weak_ptr(alive_), departed] {
      if (!alive.expired()) std::function(events_.departed)(departed.caller);
    });
    return {};
  }

  Result<void> On(const supervisor::Exited& exited) {
    auto entry = execs_.extract(exited.channel);
    if (!entry) return {};
    // Why it is being killed, such as for a limit, is settled only once it has ended.
    const bool is_cut_off = killing_ && !exited.timed_out && exited.code == 128 + SIGKILL;
    entry.mapped()->Finish(
        exited.code, exited.timed_out,
        is_cut_off ? Format("the command was cut off: {} was ended; `bulkhead ps {}` says why\n",
                            spec_.instance, spec_.session)
                   : "");
    return {};
  }

  Result<void> On(const supervisor::Dialed& dialed) { return ports_.Take(*link_, dialed); }
  Result<void> On(const supervisor::Accepted& accepted) { return ports_.Take(*link_, accepted); }
  Result<void> On(const supervisor::Calling& calling) {
    return tether_ ? ports_.Take(*link_, calling) : Fail(Code::kInvalid, "a frame out of turn");
  }
  Result<void> On(const supervisor::Close& close) { return ports_.Pass(close); }

  // Data and Credit. The channel may have been closed while the frame was on its way.
  Result<void> On(const auto& frame) {
    const auto entry = execs_.find(frame.channel);
    return entry == execs_.end() ? ports_.Pass(frame) : entry->second->Take(frame);
  }

  // Fixes the ending. The supervisor is not believed that all is dead, so the box must go first.
  void Conclude(Ending ending) {
    if (ending_) return;
    Record(std::move(ending));
    if (box_) {
      deadline_.Cancel();
      if (tether_) Untether();
      box_->Destroy();
    } else {
      alive_.reset();
      deadline_.Set({}, [this] { Finish(); });
    }
  }

  // A provider takes its time to destroy a box, in which its clients must be given no more work.
  void Untether() {
    transfer_.reset();
    tether_->Stop();
    EndChannels();
  }

  // Until the store has the ending, this is the only trace of it. If the disk refuses it, a crash
  // in that time makes the life lost.
  void Record(Ending ending) {
    ending_ = std::move(ending);
    if (ending_->cause == Cause::kLost || ending_->cause == Cause::kNeverRan) return;
    static_cast<void>(ReplaceFile(folder_.ending(), wire::Encode(*ending_), false));
  }

  void OnGone() {
    if (link_ && !tether_) link_->Drain();
    if (!ending_) Record(EndingUnheard());
    Finish();
  }

  // For a sandbox that went while no broker ran. On this host, the session tells a reboot from a
  // crash by whether any of its other sandboxes is left.
  Cause CauseOfVanishing() const {
    return backend_.is_remote() ? Cause::kInterrupted : Cause::kLost;
  }

  Ending EndingUnheard(const std::string& why = "its sandbox was killed from outside") const {
    const bool never_ran = !greeted_ && !adopted_;
    if (never_ran && !killing_) return {Cause::kNoSandbox, 0, box_->ExplainFailure()};
    const Cause cause = greeted_ ? Cause::kLost : CauseOfVanishing();
    Ending ending = heard_.value_or(killing_ ? Ending{Cause::kKilled} : Ending{cause, 0, why});
    if (tether_ && !never_ran && KeepsVolume(spec_)) ending.lost_files = why;
    return ending;
  }

  void TellStarted() {
    if (events_.started) std::exchange(events_.started, nullptr)();
  }

  void Finish(bool is_gone = true) {
    // Whatever the agent made of the signal, and however soon.
    if (!killing_ && WardenWasInterrupted(folder_)) Record({Cause::kInterrupted});
    deadline_.Cancel();
    EndChannels();
    transfer_.reset();
    tether_.reset();
    link_.reset();
    box_.reset();
    alive_.reset();
    if (is_gone) ClearFolder();
    if (!started_turn_.armed()) return TellEnded();
    started_turn_.Cancel();
    deadline_.Set({}, [this] { TellEnded(); });
    TellStarted();
  }

  void TellEnded() { std::exchange(events_.ended, nullptr)(ending_.value_or(Ending{})); }

  void EndChannels() {
    const std::optional<Ending>& ending = ending_ ? ending_ : heard_;
    const std::string why = ending ? ending->Describe() : "is no longer attached";
    for (const auto& [id, exec] : std::exchange(execs_, {})) {
      exec->Finish(128 + SIGKILL, false,
                   Format("the command was cut off: {} {}\n", spec_.instance, why));
    }
    ports_.Close(Fail(Code::kGone, "{} {}", spec_.instance, why));
  }

  // What cannot be removed here is left to Reap, which reports it.
  void ClearFolder() const {
    std::error_code error;
    std::error_code ignored;
    for (fs::directory_iterator entry(folder_.path, error), end; entry != end;
         entry.increment(error)) {
      if (entry->path() == folder_.ending() || entry->path() == folder_.enclosure()) continue;
      if (entry->path() == folder_.fetched()) continue;  // It may be large.
      fs::remove_all(entry->path(), ignored);
    }
    fs::remove(folder_.path, ignored);  // If there is no ending in it.
  }

  Loop& loop_;
  Backend& backend_;
  LifeSpec spec_;
  LifeEvents events_;
  const LifeFolder folder_{spec_.folder};
  // Reset when an answer from the back end would come too late.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  Timer deadline_{loop_};
  Timer started_turn_{loop_};

  std::unique_ptr<Box> box_;
  std::optional<LinkDriver> link_;
  std::optional<Reconnector> tether_;  // It is remote.
  std::optional<VolumeTransfer> transfer_;
  std::set<uint32_t> awaited_;                     // Callers.
  std::vector<supervisor::ToSupervisor> waiting_;  // For Greet.
  std::map<uint64_t, ExecChannel*> execs_;
  Ports ports_{loop_, spec_, events_};
  uint64_t last_channel_ = 0;
  uint64_t received_ = 0;  // Of the agent's output.
  uint64_t kept_ = 0;      // What the supervisor has been told of that.

  bool adopted_ = false;
  bool greeted_ = false;
  bool running_ = false;
  bool killing_ = false;
  bool is_unlinked_ = false;
  mutable bool is_interrupted_ = false;  // When IsInterrupted last looked.
  mutable std::chrono::steady_clock::time_point next_warden_check_;
  size_t detached_ = 0;
  // Not yet fixed: a remote box's files are coming back, or a signal from outside may follow.
  std::optional<Ending> heard_;
  std::optional<Ending> ending_;
};

}  // namespace

std::unique_ptr<Life> StartLife(Loop& loop, Backend& backend, const fs::path& home, LifeSpec spec,
                                LifeEvents events) {
  auto life = std::make_unique<SupervisedLife>(loop, backend, std::move(spec), std::move(events));
  life->Start(home);
  return life;
}

std::unique_ptr<Life> AdoptLife(Loop& loop, Backend& backend, LifeSpec spec, LifeEvents events) {
  auto life = std::make_unique<SupervisedLife>(loop, backend, std::move(spec), std::move(events));
  life->Adopt();
  return life;
}

}  // namespace bulkhead::sandbox
