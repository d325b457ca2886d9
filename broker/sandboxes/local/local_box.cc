#include "broker/sandboxes/local/local_box.h"

#include <sstream>

#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/local/interruption.h"
#include "broker/sandboxes/local/launch.h"
#include "topologies/names.h"

namespace bulkhead::sandbox {
namespace {

using cgroups::LifeLimits;

// For the supervisor of a box to answer.
constexpr Duration kHelloTimeout = std::chrono::minutes(2);
// So that an agent that floods the broker with failures cannot keep it reading files.
constexpr Duration kWardenCheckInterval{10};

}  // namespace

LocalBox::LocalBox(BackendParts backend, std::shared_ptr<LifeLimits> limits, LifeSpec spec,
                   BoxEvents events, bool is_adopted)
    : SupervisedBox(backend.limits.loop, std::move(spec), std::move(events), is_adopted,
                    limits->record().frozen),
      backend_(backend),
      limits_(std::move(limits)) {
  tasks_.Spawn(Live());
}

Task<> LocalBox::Live() {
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

Task<> LocalBox::MakeSandbox() {
  backend_.launches.Spawn(Launch(backend_, limits_, spec_, launched_));
  Launched launched = co_await launched_;
  UseSeed(launched.seed);
  if (launched.warden) warden_.emplace(loop_, folder_, std::move(*launched.warden));
  if (is_killed_) {
    Conclude({Cause::kKilled});
  } else if (!warden_) {
    Conclude({Cause::kNoSandbox, 0, launched.warden.error().message});
  }
}

Task<> LocalBox::Launch(BackendParts backend, std::shared_ptr<LifeLimits> limits, LifeSpec spec,
                        Promise<Launched> launched) {
  Loop& loop = backend.limits.loop;
  const LifeFolder folder{spec.folder};
  auto launch = [backend, limits, spec = std::move(spec)] {
    SeedDelivery seed;
    Result<Fd> warden = LaunchSandbox(spec, backend.options, backend.isolation, *limits, seed);
    return Launched{std::move(warden), std::move(seed)};
  };
  Launched made = co_await loop.Offload(std::move(launch));
  if (!launched.is_set()) co_return launched.Set(std::move(made));
  if (!made.warden) co_return;
  WardenProcess too_late(loop, folder, std::move(*made.warden));
  too_late.Destroy();
  co_await too_late.WaitUntilGone();
}

void LocalBox::FindSandbox() {
  if (Fd process = OpenWarden(folder_)) warden_.emplace(loop_, folder_, std::move(process));
  ConcludeFromFolder();
  // The session tells a reboot from a crash by whether any of its other sandboxes is left.
  if (!warden_) Conclude({Cause::kLost, 0, "its sandbox is gone"});
}

// Without a link the sandbox is of no use. How the life ended is decided once it has gone.
Task<> LocalBox::Connect() {
  deadline_.Set(kHelloTimeout, [this] {
    Conclude({is_adopted_ ? Cause::kLost : Cause::kNoSandbox, 0,
              "its supervisor did not answer within " + FormatDuration(kHelloTimeout)});
  });
  Result<Fd> socket = co_await warden_->Connect();
  if (socket) co_return link_.Open(std::move(*socket));
  why_unreached_ = socket.error().message;
  warden_->Destroy();
}

void LocalBox::OnHello(bool has_started) {
  if (is_adopted_ && !has_started) return Conclude({Cause::kNeverRan});
  Greet(backend_.isolation.LayoutOf(spec_));
}

void LocalBox::OnRunning() {
  ConfirmSeed(spec_);
  SupervisedBox::OnRunning();
}

void LocalBox::OnStarted() {
  supervisor_ = warden_->supervisor_pid();
  if (!supervisor_) return;
  watch_.WatchKernel();
  watch_.WatchDisk(!is_paused());
}

// During the grace no ending is on record, so a later broker that finds no sandbox blames the host.
void LocalBox::OnAgentEnded(const Ending& ending) {
  if (heard_) return;
  const Duration grace =
      is_killed_ || !events_.agent_ended ? Duration() : events_.agent_ended(ending);
  if (grace == Duration()) return Conclude(ending);
  heard_ = ending;
  link_.EndChannels(ending.Describe());
  deadline_.Set(grace, [this] { Conclude(*heard_); });
}

void LocalBox::OnStreamEnded() {
  is_unlinked_ = true;
  warden_->Destroy();
}

void LocalBox::OnViolation(const std::string& why) { Conclude({Cause::kLost, 0, why}); }

void LocalBox::OnKill() {
  if (heard_) return Conclude(*heard_);
  if (warden_ && !link_.is_greeted() && !is_adopted_) return Conclude({Cause::kKilled});
  link_.StopAgent();
  deadline_.Set(kStopGrace, [this] {
    if (warden_) return warden_->Destroy();
    launched_.Set({Error{Code::kCancelled, "it was stopped while it started"}});
  });
}

void LocalBox::OnConcluded() {
  if (warden_) warden_->Destroy();
}

// For a sandbox that has gone without its ending having been fixed.
Ending LocalBox::UnheardEnding() const {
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

BoxStatus LocalBox::status() const {
  using topologies::SandboxKind;
  const bool is_local = spec_.agent.sandbox == SandboxKind::kLocal;
  const std::string_view kind =
      spec_.agent.external
          ? topologies::kExternal
          : topologies::NameOf(is_local ? SandboxKind::kLocal : SandboxKind::kBubblewrap);
  return {std::string(kind), warden_ ? warden_->supervisor_pid() : std::nullopt};
}

bool LocalBox::IsInterrupted() const {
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

cgroups::LimitWatch::Alerts LocalBox::MakeAlerts() {
  cgroups::LimitWatch::Alerts alerts{.hit = [this] { Stop(); }};
  if (!events_.fills_disk) return alerts;
  alerts.fills_disk = [this] {
    // A command that began after the pause runs beside the frozen agent, and is frozen now.
    if (is_paused()) RequestPause();
    events_.fills_disk();
  };
  return alerts;
}

void LocalBox::SetPaused(bool paused) {
  // A frozen relay's peers would take it for gone. A paused agent gets no mail all the same.
  if (spec_.purpose != Purpose::kRelay) SupervisedBox::SetPaused(paused);
}

// The supervisor is left running, so a paused life can be adopted, entered and killed.
Task<SupervisedBox::PauseOutcome> LocalBox::ApplyPause(bool paused) {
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

void LocalBox::NoteActivity() {
  SupervisedBox::NoteActivity();
  // It may be a command, which runs and writes even in a paused sandbox.
  if (supervisor_ && is_paused()) watch_.WatchDisk(true);
}

Promise<CpuActivity> LocalBox::SampleCpu() {
  return watch_.Offload([supervisor = supervisor_.value_or(0)](LifeLimits& life) {
    return life.SampleCpu(supervisor);
  });
}

Promise<BoxUsage> LocalBox::Measure() {
  if (is_closed()) return Supplied(BoxUsage());
  return backend_.limits.measurements.Offload([limits = limits_] { return limits->Measure(); });
}

Promise<BoxUsage> LocalBox::MeasureCpu() {
  if (is_closed()) return Supplied(BoxUsage());
  return watch_.Offload([](LifeLimits& life) { return BoxUsage{life.SampleCpu(0).seconds}; });
}

}  // namespace bulkhead::sandbox
