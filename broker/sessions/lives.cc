#include "broker/sessions/lives.h"

#include <charconv>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "broker/core/policy.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/log.h"
#include "broker/sessions/volumes.h"
#include "broker/sessions/workspaces.h"

namespace bulkhead::sessions {
namespace {

using core::LifeId;

Task<> MeasureBox(sandbox::Box& box, core::AgentInfo& agent) {
  const sandbox::BoxUsage usage = co_await box.Measure();
  agent.cpu_seconds = usage.cpu_seconds;
  agent.memory = usage.memory;
  agent.disk = usage.disk;
}

Task<> MeasureUnusedVolume(Promise<std::optional<uint64_t>> size, core::AgentInfo& agent) {
  agent.disk = co_await size;
}

}  // namespace

Reservation::~Reservation() {
  if (const auto session = session_.lock()) session->lives().Apply(std::move(release_));
}

Lives::Lives(const LifeServices& services, HostedSession& session)
    : services_(services), session_(session), box_time_(session.folder().box_time()) {
  for (const std::string& instance : NamesIn(session_.folder().logs())) LogOf(instance);
}

void Lives::Apply(core::LifeTableCommand command) {
  commands_.push_back(std::move(command));
  if (commands_.size() > 1) return;  // It came of carrying out an earlier command.
  for (; !commands_.empty(); commands_.pop_front()) {
    const core::LifeEffects effects = table_.Apply(commands_.front(), session_.view());
    for (const core::SandboxOrder& order : effects.orders) CarryOut(order);
    if (!effects.for_session.empty()) session_.ChangeAll(effects.for_session);
  }
  session_.NoteLivesChanged();
}

void Lives::CarryOut(const core::SandboxOrder& order) {
  using Kind = core::SandboxOrder::Kind;
  const LifeId life = order.place.life;
  switch (order.kind) {
    case Kind::kCreate:
    case Kind::kAdopt:
      sandboxes_.erase(life);  // A box that was refused, or that never ran.
      sandboxes_.try_emplace(life, services_, session_, order).first->second.Launch();
      return AwaitAbsentCallers(life);
    case Kind::kKill:
      return sandboxes_.at(life).Kill();
    case Kind::kFreeze:
    case Kind::kThaw:
      return sandboxes_.at(life).SetFrozen(order.kind == Kind::kFreeze);
    case Kind::kWatchVisitors:
      return sandboxes_.at(life).WatchVisitors();
    case Kind::kClear:
      return tasks_.Spawn(Clear(life));
    case Kind::kEmptyVolume:
      return tasks_.Spawn(EmptyVolume(order.place.volume));
    case Kind::kRemoveVolume:
      return tasks_.Spawn(RemoveVolume(order.place.volume));
    case Kind::kCheckVolume:
      return tasks_.Spawn(CheckVolume(order.place.volume));
  }
}

void Lives::Load() {
  const SessionFolder& folder = session_.folder();
  core::SessionLoaded loaded{.epoch = session_.epoch(), .volumes = NamesIn(folder.volumes())};
  for (const core::InstanceRef& place : session_.view()->Lives()) {
    const sandbox::BoxRemains box = services_.sandboxes.Inspect(
        session_.FindAgent(core::AgentOf(place.instance)), folder.life(place.life));
    const Result<std::string> fallback = ReadFile(folder.fallback(place.life), kMiB);
    loaded.lives.push_back({place, box.is_undisturbed, box.was_interrupted, box.has_vanished,
                            box.has_run, fallback ? *fallback : ""});
  }
  for (const std::string& name : NamesIn(folder.lives())) {
    uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (number != 0) loaded.folders.insert(LifeId{number});
  }
  absent_callers_.clear();
  for (const ProcessId& process : session_.view()->AbsentProcesses()) {
    if (IsRemote(process)) absent_callers_.emplace(LifeId{process.birth}, -process.pid);
  }
  for (const auto& [life, running] : sandboxes_) AwaitAbsentCallers(life);
  Apply(std::move(loaded));
}

void Lives::AwaitAbsentCallers(LifeId life) {
  sandbox::Box* const box = BoxOf(life);
  if (box == nullptr) return;
  while (const auto caller = absent_callers_.extract(life)) box->AwaitCaller(caller.mapped());
}

sandbox::Box* Lives::BoxOf(LifeId life) const {
  const auto found = sandboxes_.find(life);
  return found == sandboxes_.end() ? nullptr : found->second.box();
}

bool Lives::IsDraining(LifeId life) const {
  return sandboxes_.contains(life) && sandboxes_.at(life).is_draining();
}

sandbox::Box* Lives::Open(LifeId life) {
  if (!table_.CanEnter(life) || BoxOf(life)->is_ending()) return nullptr;
  BoxOf(life)->NoteActivity();
  Apply(core::LifeEntered{life});
  return BoxOf(life);
}

Task<Result<Lives::EnteredBox>> Lives::Enter(core::InstanceRef place) {
  const core::VisitorId visitor{++visitors_};
  Reservation visit(session_.weak_from_this(), core::VisitorLeft{visitor});
  Apply(core::VisitorArrived{visitor, std::move(place)});
  while (true) {
    if (const std::optional<Result<LifeId>> life = table_.AdmissionOf(visitor)) {
      if (!*life) BH_CO_TRY(session_.CheckLoaded());
      if (!*life) co_return life->error();
      EnteredBox entered{Open(**life)};
      if (entered.box != nullptr) {
        if (core::IsVisit(**life)) entered.visit.emplace(std::move(visit));
        co_return entered;
      }
    }
    co_await session_.AwaitLivesChange();
  }
}

void Lives::Dial(const std::string& instance, uint16_t port, std::function<void(Result<Fd>)> done) {
  if (session_.view() == nullptr) return done(session_.failure());
  const Result<core::InstanceRef> place = session_.view()->PlaceOfInstance(instance);
  if (!place) return done(place.error());
  sandbox::Box* const box = place->living ? Open(place->life) : nullptr;
  if (box == nullptr) return done(Fail(Code::kStopped, "{} is not running", place->instance));
  box->Dial(port, std::move(done));
}

Reservation Lives::BeginSnapshotFreeze(bool refuses_remote_files) {
  Apply(core::BeginSnapshotFreeze{refuses_remote_files});
  return {session_.weak_from_this(), core::EndSnapshotFreeze{}};
}

Task<> Lives::Clear(LifeId life) {
  if (const auto gone = sandboxes_.extract(life)) gone.mapped().AddTimeTo(box_time_);
  const Result<void> reaped = co_await services_.sandboxes.Reap(session_.folder().life(life));
  if (!reaped) LogError(Format("{}: {}", session_.name(), reaped.error().message));
  Apply(core::FolderCleared{life});
}

// The volume is moved aside first, so that the next life need not wait for its removal.
Task<> Lives::EmptyVolume(std::string volume) {
  const fs::path folder = session_.folder().volumes() / volume;
  if (const Result<std::string> aside = SetAside(session_.folder(), folder, volume)) {
    co_await RemoveVolume(*aside);
  } else if (const Result<void> removed = RemoveTree(folder); !removed) {
    LogError(removed.error().message);
  }
}

Task<> Lives::RemoveVolume(std::string volume) {
  auto remove = [folder = session_.folder().volumes() / volume] { return RemoveTree(folder); };
  const Result<void> removed = co_await services_.loop.Offload(std::move(remove));
  if (!removed) LogError(removed.error().message);
  session_.NoteLivesChanged();
}

Task<> Lives::CheckVolume(std::string volume) {
  const uint32_t visits_made = table_.visits_made();
  auto search = [volume, workspaces = Workspaces(session_)] {
    return workspaces.UnsavedWork(volume, kTimeToReport).has_value();
  };
  const bool has_unsaved_work = co_await volume_checks_.Offload(std::move(search));
  Apply(core::VolumeSearched{volume, has_unsaved_work, visits_made});
}

Task<> Lives::Sweep() {
  unswept_.reset();
  const auto providers = session_.record().source.providers;
  if (!providers) co_return;
  std::vector<std::string> lines = co_await services_.sandboxes.Sweep(*providers);
  if (!lines.empty()) unswept_ = std::move(lines);
  session_.NoteLivesChanged();
}

void Lives::Describe(core::SessionInfo& info) const {
  for (core::AgentInfo& agent : info.agents) {
    const Result<core::InstanceRef> place = session_.view()->PlaceOfInstance(agent.name);
    if (!place || !place->living || place->instance != agent.name) continue;
    table_.Describe(place->life, agent);
    if (sandboxes_.contains(place->life)) sandboxes_.at(place->life).Describe(agent);
  }
  box_time_.Describe(info);
}

Task<> Lives::AddUsage(core::SessionInfo& info) {
  if (session_.view() == nullptr) co_return;
  TaskGroup measurements;
  for (core::AgentInfo& agent : info.agents) {
    const Result<core::InstanceRef> place = session_.view()->PlaceOfInstance(agent.name);
    if (!place || place->volume.empty()) continue;
    if (!place->living) {
      const fs::path volume = session_.folder().volumes() / place->volume;
      measurements.Spawn(MeasureUnusedVolume(services_.sandboxes.MeasureDisk(volume), agent));
    } else if (sandbox::Box* const box = BoxOf(place->life)) {
      measurements.Spawn(MeasureBox(*box, agent));
    }
  }
  co_await measurements.Join();
}

void Lives::MeterCpu() {
  for (auto& [life, running] : sandboxes_) running.MeterCpu();
}

void Lives::UpdateNetworks() {
  for (auto& [life, running] : sandboxes_) running.UpdateNetwork();
}

std::shared_ptr<sandbox::OutputLog> Lives::LogOf(const std::string& instance) {
  std::shared_ptr<sandbox::OutputLog>& log = logs_[instance];
  if (!log) {
    log = std::make_shared<sandbox::OutputLog>(session_.folder().logs() / instance,
                                               services_.limits.output);
    log->OnAppend([this] { session_.NoteOutput(); });
  }
  return log;
}

}  // namespace bulkhead::sessions
