#include "broker/sessions/lives.h"

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "broker/core/policy.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/log.h"
#include "broker/sessions/volumes.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::sessions {
namespace {

using core::LifeId;
using sandbox::Cause;
using Kind = RunningLife::Kind;

// Visits have numbers that no life reaches.
constexpr uint64_t kFirstVisit = uint64_t{1} << 62;

core::LifeOutcome ForCore(const sandbox::Ending& ending,
                          const std::optional<std::string>& shortage) {
  core::LifeOutcome result{.how = ending.Describe(), .lost = ending.cause == Cause::kLost};
  if (ending.cause == Cause::kExited) result.exit_code = ending.number;
  if (ending.cause == Cause::kSignalled) result.signal = ending.number;
  if (ending.cause == Cause::kMemory) result.limit = wire::Ended::kMemory;
  if (ending.cause == Cause::kProcesses) result.limit = wire::Ended::kProcesses;
  if (ending.cause == Cause::kDisk) result.limit = wire::Ended::kDisk;
  if (ending.cause == Cause::kInterrupted) result.interrupted = true;
  if (ending.cause == Cause::kNoSandbox) result.no_sandbox = true;
  result.shortage = shortage;
  if (shortage) result.how = Format("lacked {}, and {}", *shortage, result.how);
  return result;
}

}  // namespace

Lives::Lives(const LifeServices& services, HostedSession& session)
    : services_(services), session_(session), box_time_(session.folder().box_time()) {
  for (const std::string& instance : NamesIn(session_.folder().logs())) LogOf(instance);
}

Lives::~Lives() = default;

std::shared_ptr<sandbox::OutputLog> Lives::LogOf(const std::string& instance) {
  std::shared_ptr<sandbox::OutputLog>& log = logs_[instance];
  if (!log) {
    log = std::make_shared<sandbox::OutputLog>(session_.folder().logs() / instance,
                                               services_.limits.output);
    log->OnAppend([this] { session_.NoteOutput(); });
  }
  return log;
}

RunningLife* Lives::Find(LifeId life) {
  const auto found = running_.find(life);
  return found == running_.end() ? nullptr : &found->second;
}

RunningLife& Lives::Add(const core::InstanceRef& place, Kind kind) {
  unlaunched_.insert(place.life);
  const auto on_change = [this, life = place.life] { NoteChange(life); };
  return running_.try_emplace(place.life, services_, session_, place, kind, on_change)
      .first->second;
}

void Lives::TryLaunch(RunningLife& running) {
  if (running.kind() != Kind::kAdopted) {
    if (stale_folders_ > 0 || is_still_) return;
    // Only one sandbox at a time can mount a volume that has layers.
    const auto visit = visits_.find(running.place().volume);
    if (visit != visits_.end() && running.kind() != Kind::kVisit) return Kill(visit->second.life);
  }
  if (unlaunched_.erase(running.place().life) > 0) running.Launch();
}

void Lives::LaunchWaiting() {
  for (const LifeId life : std::set(unlaunched_)) TryLaunch(running_.at(life));
}

void Lives::NoteVanished() {
  const core::SessionView& core = *session_.view();
  // A power cut spares no sandbox. One that went without a word beside a survivor has crashed.
  const bool has_survivor = std::ranges::any_of(core.Lives(), [&](const core::InstanceRef& place) {
    return services_.sandboxes.Inspect(nullptr, session_.folder().life(place.life)).is_undisturbed;
  });
  for (const core::InstanceRef& place : core.Lives()) {
    const topologies::Agent* agent = session_.FindAgent(core::AgentOf(place.instance));
    if (Find(place.life) != nullptr || agent == nullptr) continue;
    const sandbox::BoxRemains remains =
        services_.sandboxes.Inspect(agent, session_.folder().life(place.life));
    // A power cut may have taken the folder's files, which are not synced.
    const bool has_run = remains.has_run || core.IsAtWork(place.life);
    if (has_survivor && !remains.was_interrupted) continue;
    if (has_run && remains.has_vanished) (void)session_.ChangeSoon(core::NoteVanished{place.life});
  }
}

void Lives::Reconcile() {
  const SessionFolder& folder = session_.folder();
  std::set<std::string> folders;
  for (std::string& name : NamesIn(folder.lives())) folders.insert(std::move(name));
  std::set<LifeId> known;
  for (const core::InstanceRef& place : session_.view()->Lives()) {
    known.insert(place.life);
    if (RunningLife* running = Find(place.life)) {
      running->SetPaused(place.paused);
      running->KeepWhileEntered();
      continue;
    }
    // Without a folder, the last broker ended between storing this life and starting it.
    const bool began = folders.contains(folder.life(place.life).filename());
    Add(place, began ? Kind::kAdopted : Kind::kNew);
  }
  std::set<std::string> volumes = session_.view()->Volumes();
  for (auto& [life, running] : running_) {
    folders.erase(folder.life(life).filename());
    volumes.insert(running.place().volume);
    if (!known.contains(life) && running.kind() != Kind::kVisit) running.Kill();
  }
  for (const std::string& stale : folders) ClearStale(folder.lives() / stale);
  for (const std::string& volume : NamesIn(folder.volumes())) {
    if (volume.find(core::kPassingVolumeMark) != std::string::npos && !volumes.contains(volume)) {
      RemoveVolume(volume);
    }
  }
  ReportEndings();
}

void Lives::Obey(const core::LifeOrder& order) {
  if (is_still_) return put_off_.push_back([this, order] { Obey(order); });
  RunningLife* const running = Find(order.place.life);
  switch (order.kind) {
    case core::LifeOrder::Kind::kStart:
      // If the number is taken, it is by a life whose start the store lost, and whose end will do.
      if (running == nullptr) TryLaunch(Add(order.place, Kind::kNew));
      return;
    case core::LifeOrder::Kind::kKill:
      return Kill(order.place.life);
    case core::LifeOrder::Kind::kFreeze:
    case core::LifeOrder::Kind::kThaw:
      if (running != nullptr) running->SetPaused(order.kind == core::LifeOrder::Kind::kFreeze);
      return;
    case core::LifeOrder::Kind::kForget:
      return;
    case core::LifeOrder::Kind::kEmptyVolume:
      return EmptyVolume(order.place.volume);
    case core::LifeOrder::Kind::kRemoveVolume:
      return RemoveVolume(order.place.volume);
    case core::LifeOrder::Kind::kCheckVolume:
      return CheckVolume(order.place.volume);
  }
}

void Lives::Kill(LifeId life) {
  if (is_still_) return put_off_.push_back([this, life] { Kill(life); });
  if (RunningLife* running = Find(life)) running->Kill();
}

void Lives::KillAll() {
  if (is_still_) return put_off_.push_back([this] { KillAll(); });
  for (auto& [life, running] : running_) running.Kill();
  // Those that ended while the store was closed wait to be stored, unless they are killed.
  if (session_.view() == nullptr) ReportEndings();
}

void Lives::MeterCpu() {
  for (auto& [life, running] : running_) running.MeterCpu();
}

void Lives::UpdateNetworks() {
  for (auto& [life, running] : running_) running.UpdateNetwork();
}

Result<void> Lives::CheckPause(const std::optional<std::string>& agent) const {
  for (const auto& [life, running] : running_) {
    const std::string& instance = running.place().instance;
    if (agent && *agent != instance && *agent != core::AgentOf(instance)) continue;
    const sandbox::Box* box = running.box();
    if (!box || box->abilities().pauses || running.kind() == Kind::kVisit) continue;
    return Fail(Code::kUnsupported,
                "{} is in a box of {}, which cannot pause; `bulkhead down` stops it and keeps its "
                "volume",
                instance, box->status().kind);
  }
  return {};
}

void Lives::SweepBoxes() {
  leftovers_.reset();
  const std::optional<providers::Providers>& providers = session_.record().source.providers;
  if (!providers) return;
  ++chores_;
  tasks_.Spawn(PassOn(services_.sandboxes.Sweep(*providers),
                      [this, session = session_.shared_from_this()](auto lines) {
                        if (!lines.empty()) leftovers_ = std::move(lines);
                        --chores_;
                        session->NoteLivesChanged();
                      }));
}

std::optional<Result<void>> Lives::TakeFreezeResult() {
  for (const auto& [life, running] : running_) {
    if (running.is_changing_state()) return std::nullopt;
  }
  Result<void> result;
  for (auto& [life, running] : running_) {
    if (std::optional<Error> failure = running.TakeFreezeFailure()) result = std::move(*failure);
  }
  return result;
}

std::optional<Result<void>> Lives::ReachFreeze(bool refuse_boxes) {
  std::vector<RunningLife*> writers;
  for (auto& [life, running] : running_) {
    if (!running.is_launched() || running.ending() || session_.IsFresh(running.place().instance))
      continue;
    if (Result<void> here = running.CheckFilesAreHere(); !here) {
      if (refuse_boxes) return here;
      continue;
    }
    if (running.is_killed() || (!running.is_started() && !running.place().paused))
      return std::nullopt;
    writers.push_back(&running);
  }
  for (RunningLife* running : writers) running->SetStill(true);
  return TakeFreezeResult();
}

void Lives::EndFreeze() {
  is_still_ = false;
  for (const auto& deed : std::exchange(put_off_, {})) deed();
  for (auto& [life, running] : running_) running.SetStill(false);
  LaunchWaiting();
  session_.NoteLivesChanged();
}

std::optional<Result<Lives::Entry>> Lives::TryEnter(const core::InstanceRef& place, Stay& awaited) {
  if (is_still_) return std::nullopt;
  for (auto& [life, running] : running_) {
    if (running.place().volume != place.volume || running.kind() == Kind::kVisit) continue;
    if (sandbox::Box* entered = running.Enter()) return Entry{entered};
    return std::nullopt;
  }
  Error no_sandbox{Code::kFailed, "no sandbox could be made over the volume; broker.log says why"};
  const auto visit = awaited.use_count() == 0
                         ? visits_.find(place.volume)
                         : std::ranges::find_if(visits_, [&](const auto& entry) {
                             const std::weak_ptr<void>& stay = entry.second.stay;
                             return !stay.owner_before(awaited) && !awaited.owner_before(stay);
                           });
  if (visit == visits_.end() && awaited.use_count() > 0) return no_sandbox;
  if (visit != visits_.end()) {
    RunningLife& visitor = running_.at(visit->second.life);
    if (visitor.place().root != place.root && !visitor.is_killed()) {
      return Error{Code::kConflict, "another command has that volume open on another template"};
    }
    sandbox::Box* entered = visitor.Enter();
    if (entered == nullptr) return std::nullopt;
    return Entry{entered, visit->second.stay.lock()};
  }
  if (stale_folders_ > 0) return std::nullopt;
  if (session_.view() == nullptr) return session_.failure();

  const uint64_t number = kFirstVisit | uint64_t{services_.store.epoch()} << 32 | ++visits_made_;
  core::InstanceRef visited{place.instance, LifeId{number}, place.volume, false, place.base};
  visited.root = place.root;
  const bool is_gone =
      place.volume.empty() || (place.volume.find(core::kPassingVolumeMark) != std::string::npos &&
                               !session_.view()->Volumes().contains(place.volume));
  if (is_gone) visited.volume = Format("{}{}{}", place.instance, core::kPassingVolumeMark, number);
  const Stay stay(nullptr,
                  [session = session_.weak_from_this(), life = visited.life](void* /*none*/) {
                    if (const auto owner = session.lock()) owner->lives().Kill(life);
                  });
  visits_[visited.volume] = {visited.life, stay, is_gone};
  RunningLife& running = Add(visited, Kind::kVisit);
  TryLaunch(running);
  if (sandbox::Box* entered = running.Enter()) return Entry{entered, stay};
  if (!running.MayFallBack()) return no_sandbox;
  awaited = stay;
  return std::nullopt;
}

void Lives::Enter(const core::InstanceRef& place, std::function<void(Result<Entry>)> done) {
  session_.Until([this, place, done = std::move(done), awaited = Stay()]() mutable {
    std::optional<Result<Entry>> entry = TryEnter(place, awaited);
    if (entry) done(std::move(*entry));
    return entry.has_value();
  });
}

void Lives::Dial(const std::string& instance, uint16_t port, std::function<void(Result<Fd>)> done) {
  if (session_.view() == nullptr) return done(session_.failure());
  const Result<core::InstanceRef> place = session_.view()->PlaceOfInstance(instance);
  if (!place) return done(place.error());
  RunningLife* const running = place->living ? Find(place->life) : nullptr;
  sandbox::Box* const life = running == nullptr ? nullptr : running->Enter();
  if (life == nullptr) return done(Fail(Code::kStopped, "{} is not running", place->instance));
  life->Dial(port, std::move(done));
}

void Lives::NoteChange(LifeId life) {
  const RunningLife& running = running_.at(life);
  if (running.ending() && running.ending()->cause == Cause::kNeverRan && !running.is_killed()) {
    const core::InstanceRef place = running.place();
    running_.erase(life);
    Add(place, Kind::kNew).KeepWhileEntered();  // The core was told to keep the adopted one.
  } else if (running.ending()) {
    unreported_.insert(life);
  }
  ReportEndings();
}

void Lives::ReportEndings() {
  for (const LifeId life : std::set(unreported_)) {
    const RunningLife& running = running_.at(life);
    const sandbox::Ending& ending = *running.ending();
    if (ending.cause == Cause::kNoSandbox && running.kind() != Kind::kVisit &&
        !running.shortage()) {
      sandbox_failure_ = Fail(Code::kFailed, "{} {}", running.place().instance, ending.Describe());
    }
    if (ending.cause == Cause::kNoSandbox && running.kind() == Kind::kVisit) {
      LogError(Format("{}: {} {}", session_.name(), running.place().instance, ending.Describe()));
    }
    (void)session_.Change(core::EndLife{life, ForCore(ending, running.shortage())});
    // The folder has the ending, so it stays until that is stored.
    if (session_.view() != nullptr || running.is_killed()) Forget(life);
  }
  LaunchWaiting();
  session_.NoteLivesChanged();
}

void Lives::Forget(LifeId life) {
  const RunningLife& running = running_.at(life);
  if (const auto time = running.box() ? running.box()->status().rented_for : std::nullopt)
    box_time_.Add(running.place().instance, *time);
  if (running.kind() == Kind::kVisit) {
    const auto visit = visits_.extract(running.place().volume);
    if (visit.mapped().owns_volume) RemoveVolume(visit.key());
    if (visit.mapped().empties_volume) EmptyVolume(visit.key());
  }
  unreported_.erase(life);
  running_.erase(life);
  Reap(session_.folder().life(life), [] {});
}

void Lives::ClearStale(const std::filesystem::path& life_folder) {
  ++stale_folders_;
  Reap(life_folder, [this] {
    --stale_folders_;
    LaunchWaiting();
  });
}

void Lives::Reap(const std::filesystem::path& life_folder, std::function<void()> done) {
  ++chores_;
  tasks_.Spawn(PassOn(
      services_.sandboxes.Reap(life_folder),
      [this, session = session_.shared_from_this(), done = std::move(done)](const auto& reaped) {
        if (!reaped) LogError(Format("{}: {}", session->name(), reaped.error().message));
        --chores_;
        done();
        session->NoteLivesChanged();
      }));
}

bool Lives::IsMounted(const std::string& volume, const std::optional<std::string>& root) const {
  return std::ranges::any_of(running_, [&](const auto& entry) {
    const core::InstanceRef& place = entry.second.place();
    // A life that is being killed may still be on the template that its agent had before.
    return place.volume == volume && (!root || place.root == root || entry.second.is_killed());
  });
}

void Lives::CheckVolume(const std::string& volume) {
  ++chores_;
  tasks_.Spawn(PassOn(volume_checks_.Offload([volume, workspaces = Workspaces(session_)] {
    return workspaces.UnsavedWork(volume, kTimeToReport).has_value();
  }),
                      [this, volume, visits = visits_made_,
                       session = session_.shared_from_this()](bool is_unsaved) {
                        // Someone who has entered the volume meanwhile may have changed it.
                        const bool keep =
                            is_unsaved || visits != visits_made_ || IsMounted(volume, std::nullopt);
                        (void)session->Change(core::NoteVolumeChecked{volume, keep});
                        --chores_;
                        session->NoteLivesChanged();
                      }));
}

// The volume is moved aside first, so that the next life need not wait for its removal.
void Lives::EmptyVolume(const std::string& volume) {
  if (const auto visit = visits_.find(volume); visit != visits_.end()) {
    visit->second.empties_volume = true;
    return Kill(visit->second.life);
  }
  const std::filesystem::path volumes = session_.folder().volumes();
  const Result<std::string> aside = SetAside(session_.folder(), volumes / volume, volume);
  if (aside) return RemoveVolume(*aside);
  if (const auto removed = RemoveTree(volumes / volume); !removed) {
    LogError(removed.error().message);
  }
}

void Lives::RemoveVolume(const std::string& volume) {
  ++chores_;
  services_.loop.Offload(
      [folder = session_.folder().volumes() / volume] {
        if (const auto removed = RemoveTree(folder); !removed) LogError(removed.error().message);
      },
      [this, session = session_.shared_from_this()] {
        --chores_;
        session->NoteLivesChanged();
      });
}

}  // namespace bulkhead::sessions
