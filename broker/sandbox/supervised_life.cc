#include "broker/sandbox/supervised_life.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <map>

#include "agentlink/supervisor/words.h"
#include "agentlink/wire/codec.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/sandbox/environment.h"
#include "broker/sandbox/exec_channel.h"
#include "broker/sandbox/link_driver.h"
#include "broker/sandbox/ports.h"
#include "broker/sandbox/sandboxes.h"
#include "broker/sandbox/start_frame.h"
#include "topologies/fit.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;

// For the supervisor of a box to answer.
constexpr Duration kHelloTimeout = std::chrono::minutes(2);
// For a supervisor to hand over the last output, before its box is destroyed around it.
constexpr Duration kStopGrace = std::chrono::seconds(2);
// How much output is taken between two Kept frames.
constexpr uint64_t kKeptStep = 32 * kKiB;

// Returns the seed if the volume has not had it. Its stamp waits in the life's folder until the
// supervisor has copied it, which a later broker may be the one to hear.
Result<std::optional<Seed>> PrepareLife(const LifeSpec& spec, const fs::path& home) {
  BH_TRY(topologies::CheckFit(spec.agent, home));
  BH_TRY(PrepareAgentSocket(spec.folder));
  if (!spec.seed) return spec.seed;
  const Result<std::string> had = ReadFile(Volume{spec.volume}.stamp(), kKiB);
  if (had && *had == spec.seed->stamp) return std::optional<Seed>();
  BH_TRY(ReplaceFile(LifeFolder{spec.folder}.stamp(), spec.seed->stamp, false));
  return spec.seed;
}

Ending EndingOf(const supervisor::Ended& ended, const LifeSpec& spec) {
  constexpr int kNotFound = 127;  // From a shell.
  switch (ended.outcome) {
    case supervisor::Outcome::kExited:
      return {Cause::kExited, ended.number, ended.number == kNotFound ? SuggestTools(spec) : ""};
    case supervisor::Outcome::kSignalled:
      return {Cause::kSignalled, ended.number};
    case supervisor::Outcome::kNotStarted:
      return {Cause::kNoProgram, 0, Excerpt(ended.reason, 500)};
    case supervisor::Outcome::kStopped:
      break;
  }
  return {Cause::kKilled};
}

class SupervisedLife final : public Life {
 public:
  SupervisedLife(Loop& loop, Backend& backend, LifeSpec spec, LifeEvents events)
      : loop_(loop), backend_(backend), spec_(std::move(spec)), events_(std::move(events)) {}

  ~SupervisedLife() override { EndChannels(); }

  void Start(const fs::path& home) {
    const auto seed = std::make_shared<Result<std::optional<Seed>>>(std::nullopt);
    loop_.Offload([seed, home, spec = spec_] { *seed = PrepareLife(spec, home); },
                  [this, seed, alive = std::weak_ptr(alive_)] {
                    if (alive.expired()) return;
                    if (killing_) return Conclude({Cause::kKilled});
                    if (!*seed) return Conclude({Cause::kNoSandbox, 0, seed->error().message});
                    spec_.seed = **seed;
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
      box_ ? Connect() : Conclude({Cause::kLost, 0, "its sandbox went while no broker ran"});
    });
  }

  void Kill() override {
    if (ending_ || std::exchange(killing_, true)) return;
    if (box_ && !greeted_ && !adopted_) return Conclude({Cause::kKilled});  // Nothing has run.
    Send(supervisor::Stop{});
    deadline_.Set(kStopGrace, [this] { box_ ? box_->Destroy() : Conclude({Cause::kKilled}); });
  }

  std::optional<int32_t> pid() const override { return box_ ? box_->pid() : std::nullopt; }

  std::unique_ptr<Exec> Run(std::vector<std::string> argv, ExecOptions options) override {
    const uint64_t id = ++last_channel_;
    auto exec =
        std::make_unique<ExecChannel>(loop_, id, [this, id](supervisor::ToSupervisor frame) {
          if (std::holds_alternative<supervisor::Close>(frame)) execs_.erase(id);
          Send(std::move(frame));
        });
    execs_[id] = exec.get();
    alive_ ? Send(supervisor::OpenExec{id, supervisor::AsBytes(argv), std::move(options.terminal),
                                       options.timeout, options.detach})
           : EndChannels();
    return exec;
  }

  void Dial(uint16_t port, std::function<void(Result<Fd>)> done) override {
    const uint64_t id = ++last_channel_;
    if (ports_.BeginDial(id, std::move(done))) Send(supervisor::Dial{id, port});
  }

  size_t visitors() const override { return execs_.size() + ports_.dialed(); }

 private:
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
            if (!error) return box_->Destroy();
            Conclude({Cause::kLost, 0, "its supervisor sent " + Excerpt(error->message, 200)});
          });
    });
  }

  void Send(supervisor::ToSupervisor frame) {
    greeted_&& link_ ? link_->Send(frame) : void(waiting_.push_back(std::move(frame)));
  }

  Result<void> Receive(const supervisor::ToBroker& frame) {
    if (ending_) return Fail(Code::kInvalid, "a frame after the end");
    if (greeted_ == std::holds_alternative<supervisor::Hello>(frame)) {
      return Fail(Code::kInvalid, "a frame out of turn");
    }
    return std::visit([this](const auto& fields) { return this->On(fields); }, frame);
  }

  Result<void> On(const supervisor::Hello& hello) {
    if (hello.version != supervisor::kLinkVersion) {
      return Fail(Code::kUnsupported, "version {} of the stream link, and this broker speaks {}",
                  hello.version, supervisor::kLinkVersion);
    }
    if (adopted_ && !hello.started) {
      Conclude({Cause::kNeverRan});
      return {};
    }
    greeted_ = true;
    if (!killing_) deadline_.Cancel();
    if (!adopted_) {
      if (const Result<Fd> told = Open(folder_.told(), O_WRONLY | O_CREAT); !told) {
        Conclude({Cause::kNoSandbox, 0, told.error().message});
        return {};
      }
      Send(StartFrame(spec_, backend_.LayoutOf(spec_)));
    }
    if (adopted_ && spec_.log) kept_ = received_ = spec_.log->OffsetOf(spec_.number);
    Send(supervisor::Kept{kept_});
    for (supervisor::ToSupervisor& frame : std::exchange(waiting_, {})) Send(std::move(frame));
    return {};
  }

  Result<void> On(const supervisor::Running& /*running*/) {
    if (std::exchange(running_, true)) return Fail(Code::kInvalid, "a frame out of turn");
    std::rename(folder_.stamp().c_str(), Volume{spec_.volume}.stamp().c_str());  // If seeded.
    started_turn_.Set({}, [this] { TellStarted(); });
    return {};
  }

  Result<void> On(const supervisor::Output& output) {
    std::string_view data = output.data.data;
    if (output.stream == Stream::kStdin || output.offset > UINT64_MAX - data.size()) {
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

  Result<void> On(const supervisor::Ended& ended) {
    Conclude(EndingOf(ended, spec_));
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
      box_->Destroy();
    } else {
      alive_.reset();
      deadline_.Set({}, [this] { Finish(); });
    }
  }

  // Until the store has the ending, this is the only trace of it. If the disk refuses it, a crash
  // in that time makes the life lost.
  void Record(Ending ending) {
    ending_ = std::move(ending);
    if (ending_->cause == Cause::kLost || ending_->cause == Cause::kNeverRan) return;
    static_cast<void>(ReplaceFile(folder_.ending(), wire::Encode(*ending_), false));
  }

  void OnGone() {
    if (link_) link_->Drain();
    if (!ending_) Record(EndingUnheard());
    Finish();
  }

  Ending EndingUnheard() const {
    if (killing_) return {Cause::kKilled};
    if (!greeted_ && !adopted_) return {Cause::kNoSandbox, 0, box_->ExplainFailure()};
    return {Cause::kLost, 0, "its sandbox was killed from outside"};
  }

  void TellStarted() {
    if (events_.started) std::exchange(events_.started, nullptr)();
  }

  void Finish() {
    deadline_.Cancel();
    EndChannels();
    link_.reset();
    box_.reset();
    alive_.reset();
    ClearFolder();
    if (!started_turn_.armed()) return TellEnded();
    started_turn_.Cancel();
    deadline_.Set({}, [this] { TellEnded(); });
    TellStarted();
  }

  void TellEnded() { std::exchange(events_.ended, nullptr)(ending_.value_or(Ending{})); }

  void EndChannels() {
    const std::string why = ending_ ? ending_->Describe() : "is no longer attached";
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
  std::vector<supervisor::ToSupervisor> waiting_;  // For Hello.
  std::map<uint64_t, ExecChannel*> execs_;
  Ports ports_{loop_, spec_, events_.connected};
  uint64_t last_channel_ = 0;
  uint64_t received_ = 0;  // Of the agent's output.
  uint64_t kept_ = 0;      // What the supervisor has been told of that.

  bool adopted_ = false;
  bool greeted_ = false;
  bool running_ = false;
  bool killing_ = false;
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
