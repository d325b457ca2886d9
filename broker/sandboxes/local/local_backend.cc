#include "broker/sandboxes/local/local_backend.h"

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <sstream>
#include <stop_token>
#include <string>

#include "base/fs/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/cgroups/limit_watch.h"
#include "broker/sandboxes/link/supervised_box.h"
#include "broker/sandboxes/local/isolation.h"
#include "broker/sandboxes/local/launch.h"
#include "broker/sandboxes/local/warden_process.h"
#include "broker/sandboxes/volumes/disk_usage.h"
#include "topologies/names.h"

namespace bulkhead::sandbox {
namespace {

SandboxesOptions WithDefaults(SandboxesOptions options) {
  std::error_code ignored;  // Each start then reports what is missing.
  if (options.agentlink.empty()) {
    options.agentlink = fs::read_symlink("/proc/self/exe", ignored).replace_filename("agentlink");
  }
  // The cgroups' names come from the home as it was given, and older brokers' must be found again.
  options.machine.home = options.home;
  options.home = fs::weakly_canonical(options.home, ignored);
  return options;
}

using cgroups::LifeLimits;

// For the supervisor of a box to answer.
constexpr Duration kHelloTimeout = std::chrono::minutes(2);
// So that an agent that floods the broker with failures cannot keep it reading files.
constexpr Duration kWardenCheckInterval{10};

// One sandbox on this host, from its launch or adoption until its cgroups are given back.
class LocalBox final : public SupervisedBox {
 public:
  // The parts of the back end that a box uses. They outlive it.
  struct BackendParts {
    const SandboxesOptions& options;
    Isolation& isolation;
    cgroups::SharedLimits& limits;
    TaskGroup& launches;  // A launch may outlast a box that is killed while it waits for it.
  };

  LocalBox(BackendParts backend, std::shared_ptr<LifeLimits> limits, LifeSpec spec,
           BoxEvents events, bool is_adopted)
      : SupervisedBox(backend.limits.loop, std::move(spec), std::move(events), is_adopted,
                      limits->record().frozen),
        backend_(backend),
        limits_(std::move(limits)) {
    tasks_.Spawn(Live());
  }

  BoxStatus status() const override {
    using topologies::SandboxKind;
    const bool is_local = spec_.agent.sandbox == SandboxKind::kLocal;
    const std::string_view kind =
        spec_.agent.external
            ? topologies::kExternal
            : topologies::NameOf(is_local ? SandboxKind::kLocal : SandboxKind::kBubblewrap);
    return {std::string(kind), warden_ ? warden_->supervisor_pid() : std::nullopt};
  }

  bool IsInterrupted() const override {
    if (ending_ && ending_->cause == Cause::kInterrupted) return true;
    if (is_killed_) return false;
    const auto now = std::chrono::steady_clock::now();
    if (is_interrupted_ || now < next_warden_check_) return is_interrupted_;
    next_warden_check_ = now + kWardenCheckInterval;
    // Once the sandbox is being destroyed, a pending signal may be our own.
    const bool is_destroyed = ending_ || is_unlinked_;
    is_interrupted_ =
        (!is_destroyed && WardenHasSignalPending(folder_)) || WardenWasInterrupted(folder_);
    return is_interrupted_;
  }

  void SetPaused(bool paused) override {
    // A frozen relay's peers would take it for gone. A paused agent gets no mail all the same.
    if (spec_.purpose != Purpose::kRelay) SupervisedBox::SetPaused(paused);
  }

  void NoteActivity() override {
    SupervisedBox::NoteActivity();
    // It may be a command, which runs and writes even in a paused sandbox.
    if (supervisor_ && is_paused()) watch_.WatchDisk(true);
  }

  Promise<BoxUsage> Measure() override {
    if (is_closed()) return Supplied(BoxUsage());
    return backend_.limits.measurements.Offload([limits = limits_] { return limits->Measure(); });
  }

  Promise<BoxUsage> MeasureCpu() override {
    if (is_closed()) return Supplied(BoxUsage());
    return watch_.Offload([](LifeLimits& life) { return BoxUsage{life.SampleCpu(0).seconds}; });
  }

  BoxAbilities abilities() const override { return {.can_hit_limit = watch_.can_be_hit()}; }
  bool is_ending() const override { return SupervisedBox::is_ending() || is_unlinked_; }
  Promise<bool> CheckLimits() override { return watch_.Check(); }
  bool has_hit_limit() const override { return watch_.is_hit(); }
  void NoteUpload(uint64_t bytes) override { limits_->NoteUpload(bytes); }

 private:
  struct Launched {
    Result<Fd> warden;
    SeedDelivery seed;
  };

  Task<> Live() {
    if (is_adopted_) {
      FindSandbox();
    } else {
      co_await MakeSandbox();
    }
    if (warden_) {
      if (!ending_) connecting_.Spawn(Connect());
      co_await warden_->WaitUntilGone();
      link_.Drain();
      if (!ending_) Record(UnheardEnding());
    }
    // A signal from outside counts whatever the agent made of it, and however soon.
    if (!is_killed_ && WardenWasInterrupted(folder_)) Record({Cause::kInterrupted});
    CloseLink();
    connecting_.Cancel();
    warden_.reset();
    supervisor_.reset();
    folder_.Tidy();
    const Ending ending = co_await watch_.Conclude(*ending_);
    ReportEnded(ending);
  }

  Task<> MakeSandbox() {
    backend_.launches.Spawn(Launch(backend_, limits_, spec_, kill_source_.get_token(), launched_));
    Launched launched = co_await launched_;
    UseSeed(launched.seed);
    if (launched.warden) warden_.emplace(loop_, folder_, std::move(*launched.warden));
    if (is_killed_) {
      Conclude({Cause::kKilled});
    } else if (!warden_) {
      Conclude({Cause::kNoSandbox, 0, launched.warden.error().message});
    }
  }

  static Task<> Launch(BackendParts backend, std::shared_ptr<LifeLimits> limits, LifeSpec spec,
                       std::stop_token killed, Promise<Launched> launched) {
    Loop& loop = backend.limits.loop;
    const LifeFolder folder{spec.folder};
    auto launch = [backend, limits, killed, spec = std::move(spec)] {
      SeedDelivery seed;
      Result<Fd> warden =
          LaunchSandbox(spec, backend.options, backend.isolation, *limits, seed, killed);
      return Launched{std::move(warden), std::move(seed)};
    };
    Launched made = co_await loop.Offload(std::move(launch));
    if (!launched.is_set()) co_return launched.Set(std::move(made));
    if (!made.warden) co_return;
    WardenProcess too_late(loop, folder, std::move(*made.warden));
    too_late.Destroy();
    co_await too_late.WaitUntilGone();
  }

  void FindSandbox() {
    if (Fd process = OpenWarden(folder_)) warden_.emplace(loop_, folder_, std::move(process));
    ConcludeFromFolder();
    // The session tells a reboot from a crash by whether any of its other sandboxes is left.
    if (!warden_) Conclude({Cause::kLost, 0, "its sandbox is gone"});
  }

  // Without a link the sandbox is of no use. How the life ended is decided once it has gone.
  Task<> Connect() {
    deadline_.Set(kHelloTimeout, [this] {
      Conclude({is_adopted_ ? Cause::kLost : Cause::kNoSandbox, 0,
                "its supervisor did not answer within " + FormatDuration(kHelloTimeout)});
    });
    Result<Fd> socket = co_await warden_->Connect();
    if (socket) co_return link_.Open(std::move(*socket));
    why_unreached_ = socket.error().message;
    warden_->Destroy();
  }

  void OnHello(bool has_started) override {
    if (is_adopted_ && !has_started) return Conclude({Cause::kNeverRan});
    Greet(backend_.isolation.LayoutOf(spec_));
  }

  void OnRunning() override {
    ConfirmSeed(spec_);
    SupervisedBox::OnRunning();
  }

  void OnStarted() override {
    supervisor_ = warden_->supervisor_pid();
    if (!supervisor_) return;
    watch_.WatchKernel();
    watch_.WatchDisk(!is_paused());
  }

  // During the grace no ending is on record, so a later broker that finds no sandbox blames the
  // host.
  void OnAgentEnded(const Ending& ending) override {
    if (heard_) return;
    const Duration grace =
        is_killed_ || !events_.agent_ended ? Duration() : events_.agent_ended(ending);
    if (grace == Duration()) return Conclude(ending);
    heard_ = ending;
    link_.EndChannels(ending.Describe());
    deadline_.Set(grace, [this] { Conclude(*heard_); });
  }

  void OnStreamEnded() override {
    is_unlinked_ = true;
    warden_->Destroy();
  }

  void OnViolation(const std::string& why) override { Conclude({Cause::kLost, 0, why}); }

  void OnKill() override {
    kill_source_.request_stop();
    if (heard_) return Conclude(*heard_);
    if (warden_ && !link_.is_greeted() && !is_adopted_) return Conclude({Cause::kKilled});
    link_.StopAgent();
    deadline_.Set(kStopGrace, [this] {
      if (warden_) return warden_->Destroy();
      launched_.Set({Error{Code::kCancelled, "it was stopped while it started"}});
    });
  }

  void OnConcluded() override {
    if (warden_) warden_->Destroy();
  }

  // For a sandbox that has gone without its ending having been fixed.
  Ending UnheardEnding() const {
    if (heard_) return *heard_;
    if (is_killed_) return {Cause::kKilled};
    if (link_.is_greeted() || is_adopted_) {
      return {Cause::kLost, 0, "its sandbox was killed from outside"};
    }
    const Result<std::string> log = ReadFile(folder_.launch_log(), 64 * kKiB);
    if (!log) return {Cause::kNoSandbox, 0, log.error().message};
    std::vector<std::string> lines;
    std::istringstream text(*log);
    for (std::string line; std::getline(text, line);) lines.push_back(Excerpt(line, 1000));
    if (lines.empty()) return {Cause::kNoSandbox, 0, why_unreached_.value_or(kUnexplainedFailure)};
    return {Cause::kNoSandbox, 0, backend_.isolation.Explain(Join(lines, "; "))};
  }

  cgroups::LimitWatch::Alerts MakeAlerts() {
    cgroups::LimitWatch::Alerts alerts{.hit = [this] { Stop(); }};
    if (!events_.fills_disk) return alerts;
    alerts.fills_disk = [this] {
      // A command that began after the pause runs beside the frozen agent, and is frozen now.
      if (is_paused()) RequestPause();
      events_.fills_disk();
    };
    return alerts;
  }

  // The supervisor is left running, so a paused life can be adopted, entered and killed.
  Task<SupervisedBox::PauseOutcome> ApplyPause(bool paused) override {
    if (paused) watch_.WatchDisk(false);
    const std::optional<int32_t> supervisor = watch_.is_hit() ? std::nullopt : supervisor_;
    const auto apply = [paused, supervisor](LifeLimits& life) {
      Result<void> result;
      if (!paused) result = life.Thaw();
      if (paused && supervisor) result = life.Freeze(*supervisor);
      return PauseOutcome{std::move(result), life.record().frozen};
    };
    const PauseOutcome outcome = co_await watch_.Offload(apply);
    if (supervisor_ && !outcome.is_paused) watch_.WatchDisk(true);
    co_return outcome;
  }

  Promise<CpuActivity> SampleCpu() override {
    return watch_.Offload([supervisor = supervisor_.value_or(0)](LifeLimits& life) {
      return life.SampleCpu(supervisor);
    });
  }

  const BackendParts backend_;
  const std::shared_ptr<cgroups::LifeLimits> limits_;
  cgroups::LimitWatch watch_{backend_.limits, limits_, MakeAlerts()};
  const Promise<Launched> launched_;
  std::stop_source kill_source_;         // Tells the launch, off the loop, of a kill.
  std::optional<WardenProcess> warden_;  // While there is a sandbox.
  std::optional<int32_t> supervisor_;    // From when the agent has started.
  std::optional<std::string> why_unreached_;
  bool is_unlinked_ = false;
  mutable bool is_interrupted_ = false;  // When IsInterrupted last looked.
  mutable std::chrono::steady_clock::time_point next_warden_check_;
  TaskGroup connecting_;
  TaskGroup tasks_;
};

}  // namespace

LocalBackend::LocalBackend(Loop& loop, SandboxesOptions options,
                           std::function<void(const std::string&)> report)
    : loop_(loop),
      options_(WithDefaults(std::move(options))),
      limits_(loop, options_.machine, std::move(report)) {}

void LocalBackend::PrepareCgroups() {
  loop_.Offload([this] { limits_.pool.Prepare(); });
}

Result<void> LocalBackend::Check(const topologies::Agent& agent,
                                 const providers::Providers& /*providers*/) const {
  return limits_.pool.controllers().Check(agent);
}

Result<std::unique_ptr<Box>> LocalBackend::Create(LifeSpec spec, BoxEvents events) {
  return MakeBox(std::move(spec), std::move(events), /*is_adopted=*/false);
}

std::unique_ptr<Box> LocalBackend::Adopt(LifeSpec spec, BoxEvents events) {
  return MakeBox(std::move(spec), std::move(events), /*is_adopted=*/true);
}

std::unique_ptr<Box> LocalBackend::MakeBox(LifeSpec spec, BoxEvents events, bool is_adopted) {
  const LifeFolder folder{spec.folder};
  const topologies::Resources& declared = spec.agent.limits;
  cgroups::LimitRecord record =
      is_adopted ? cgroups::LimitRecord::Of(folder)
                 : cgroups::LimitRecord{declared.memory, declared.processes, declared.disk};
  auto limits =
      std::make_shared<cgroups::LifeLimits>(limits_.pool, folder, spec.volume, std::move(record));
  const bool is_isolated = spec.agent.sandbox != topologies::SandboxKind::kLocal;
  const LocalBox::BackendParts backend{options_, is_isolated ? *bubblewrap_ : *no_isolation_,
                                       limits_, launches_};
  return std::make_unique<LocalBox>(backend, std::move(limits), std::move(spec), std::move(events),
                                    is_adopted);
}

BoxRemains LocalBackend::Inspect(const topologies::Agent* /*agent*/,
                                 const fs::path& life_folder) const {
  const LifeFolder folder{life_folder};
  const std::optional<ProcessId> warden = ReadProcessId(folder.warden());
  const std::optional<Ending> ending = folder.ReadEnding();
  const bool is_running = warden && !IsExitingOrGone(*warden);
  const bool was_interrupted = WardenWasInterrupted(folder);
  return {.is_undisturbed = is_running && !was_interrupted && !WardenHasSignalPending(folder),
          .was_interrupted = was_interrupted,
          .has_vanished =
              was_interrupted || (ending ? ending->cause == Cause::kInterrupted : !is_running),
          .has_run = access(folder.told().c_str(), F_OK) == 0 ||
                     access(folder.ending().c_str(), F_OK) == 0};
}

Task<Result<void>> LocalBackend::Reap(fs::path life_folder) {
  const LifeFolder folder{life_folder};
  // The cgroups go first, since what they hold frozen takes no signal.
  const auto release = [&pool = limits_.pool, folder] {
    return cgroups::LifeLimits(pool, folder, {}, cgroups::LimitRecord::Of(folder)).Release();
  };
  const Result<void> released = co_await loop_.Offload(release);
  if (!released) limits_.report(released.error().message);
  if (Fd process = OpenWarden(folder)) {
    WardenProcess warden(loop_, folder, std::move(process));
    warden.Destroy();
    co_await warden.WaitUntilGone();
  }
  const auto remove = [life_folder] { return bulkhead::RemoveTree(life_folder); };
  co_return co_await loop_.Offload(remove);
}

Promise<std::optional<uint64_t>> LocalBackend::MeasureDisk(const fs::path& volume) {
  return limits_.measurements.Offload([volume] {
    const Result<uint64_t> used = cgroups::MeasureVolume(volume, {}, cgroups::ClosedFolders::kSkip);
    return used ? std::optional(*used) : std::nullopt;
  });
}

}  // namespace bulkhead::sandbox
