#include "broker/sessions/hosted_session.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/policy.h"
#include "broker/sessions/log.h"
#include "storage/keys.h"
#include "storage/ledger.h"

namespace bulkhead::sessions {
namespace {

// Those who follow the journal hear of messages this much later, so that each wake-up of theirs
// serves many, and messages do not wait for them.
constexpr Duration kJournalLag{20};
constexpr Duration kMeterEvery{500};

}  // namespace

HostedSession::HostedSession(Loop& loop, Store& store, OpenConnections& connections,
                             const SteadyClock& clock, const LifeServices& life_services,
                             const SessionSettings& settings, SessionRecord record,
                             std::function<void()> on_state)
    : loop_(loop),
      store_(store),
      connections_(connections),
      clock_(clock),
      settings_(settings),
      record_(std::move(record)),
      folder_{settings.folder / record_.folder},
      on_state_(std::move(on_state)),
      recordings_(std::make_shared<egress::RecordedAnswers>(folder_.recordings(),
                                                            settings.limits.recordings)),
      lives_(life_services, *this) {}

HostedSession::~HostedSession() = default;

const topologies::Agent* HostedSession::FindAgent(std::string_view name) const {
  const auto found = std::ranges::find(topology_->agents, name, &topologies::Agent::name);
  return found == topology_->agents.end() ? nullptr : &*found;
}

bool HostedSession::IsFresh(std::string_view instance) const {
  const topologies::Agent* agent = FindAgent(core::AgentOf(instance));
  return agent != nullptr && agent->fresh;
}

Result<void> HostedSession::LoadCore() {
  BH_ASSIGN(topology_, ReadTopology(record_.source, settings_.limits, /*is_new=*/false));
  BH_ASSIGN(secrets_, secrets::Load(folder_.secrets()));
  core::Session::Options options{record_.number, name(),           topology_,
                                 epoch(),        settings_.limits, settings_.idle_replica};
  if (record_.rehearsal) options.replayed_instance = record_.rehearsal->instance;
  options.clock = [&clock = clock_] { return clock.Now(); };
  // Nobody is there to give the session a secret that is no longer stored.
  options.resumes = settings_.resumes && secrets::Merge(*topology_, secrets_, {}).ok();
  BH_ASSIGN(core_, core::Session::Load(store_.view(), std::move(options), Now()));
  return {};
}

void HostedSession::Load() {
  if (const Result<void> loaded = LoadCore(); !loaded) return Unload(loaded.error());
  if (std::exchange(record_.copy, std::nullopt)) {
    core_->Execute(core::DetachCopy{"it is a copy that has not been started"}, Now());
    record_changed_ = true;
  }
  if (unstored_stop_) core_->Execute(core::StopSession{*unstored_stop_}, Now());
  lives_.Load();
  if (core_) WatchAbsentProcesses();
  Commit();
  NoteStateChanged();
}

void HostedSession::Unload(Error why) {
  if (!store_.failure()) LogError(Format("{}: {}", name(), why.message));
  for (const core::ConnectionId caller : callers_) connections_.Abort(caller);
  DropCore(std::move(why));
  if (unstored_stop_) tasks_.Spawn(FinishStopWithoutCore());
}

// `shutdown` and `rm` wait for the stop, so it must end even if the store never opens again.
Task<> HostedSession::FinishStopWithoutCore() {
  co_await loop_.Yield();
  if (!core_ && unstored_stop_) Stop(*unstored_stop_);
}

void HostedSession::Retire(Error why) {
  is_retired_ = true;
  DropCore(std::move(why));
}

void HostedSession::DropCore(Error why) {
  failure_ = std::move(why);
  core_.reset();
  record_changed_ = false;
  callers_.clear();
  process_watches_.Cancel();
  tick_timer_.Cancel();
  NoteStateChanged();
}

void HostedSession::WatchAbsentProcesses() {
  for (const ProcessId& process : view()->AbsentProcesses()) {
    if (IsRemote(process)) continue;  // Lives asks the process's box.
    if (Fd exit = OpenProcess(process)) {
      process_watches_.Spawn(EndProcessAtExit(process, std::move(exit)));
    } else {
      core_->Execute(core::EndProcess{process}, Now());
    }
  }
}

Task<> HostedSession::EndProcessAtExit(ProcessId process, Fd exit) {
  Watch watch(loop_, exit.get());
  co_await watch.Readable();
  (void)Change(core::EndProcess{process});
}

void HostedSession::Commit() {
  if (!core_) return;
  Result<core::Effects> effects = core_->TakeEffects();
  if (!effects) return Unload(effects.error());
  if (std::exchange(record_changed_, false)) PutRecord(record_, effects->batch);
  if (const auto written = store_.Write(effects->batch); !written) return Unload(written.error());
  const bool is_stopped = view()->state() == core::SessionState::kStopped;
  if (is_stopped) unstored_stop_.reset();
  SetRunning(!is_stopped);
  connections_.Send(effects->outgoing);
  if (!effects->orders.empty()) lives_.Apply(core::OrdersStored{std::move(effects->orders)});
  if (!core_) return;  // An order led to another commit, which failed.
  ArmTick();
  ArmMeter();
  if (effects->batch.changes.empty()) return;
  // A replay waits for each event before it gives its next cue.
  journal_grew_.Notify(record_.rehearsal ? Duration() : kJournalLag);
}

void HostedSession::ChangeAll(const std::vector<core::LifeEffects::ForSession>& commands) {
  for (const auto& command : commands) {
    std::visit([this](const auto& fields) { (void)Execute(fields); }, command);
  }
  Commit();
}

void HostedSession::CommitSoon() {
  if (core_ && !commit_timer_.armed()) commit_timer_.Set({}, [this] { Commit(); });
}

void HostedSession::ArmTick() {
  const std::optional<Instant> due = core_->NextDeadline();
  // A timer that is early costs one idle tick, which is less than setting it for every call.
  if (!due || (tick_timer_.armed() && tick_due_ <= *due)) return;
  tick_due_ = *due;
  tick_timer_.Set(*due - clock_.Now(), [this] { (void)Change(core::Tick{}); });
}

void HostedSession::ArmMeter() {
  if (!core_ || !view()->HasBudget() || !running_ || meter_.armed()) return;
  meter_.Set(kMeterEvery, [this] {
    lives_.MeterCpu();
    ArmMeter();
  });
}

void HostedSession::SetRunning(bool running) {
  if (std::exchange(running_, running) == running) return;
  LogInfo(Format("{} is {}", name(), running ? "running" : "stopped"));
  if (!running) lives_.SweepBoxes();
  on_state_();
  NoteStateChanged();
}

void HostedSession::NoteStateChanged() {
  for (DeferredEvent* event : {&state_changed_, &lives_changed_, &journal_grew_, &output_grew_}) {
    event->Notify();
  }
}

void HostedSession::Amend(SessionRecord record,
                          std::shared_ptr<const topologies::Topology> topology,
                          secrets::Secrets secrets) {
  record_ = std::move(record);
  topology_ = std::move(topology);
  secrets_ = std::move(secrets);
  record_changed_ = true;
  CommitSoon();
  lives_.UpdateNetworks();
}

void HostedSession::Stop(std::string why, std::optional<bool> ok) {
  if (running_ && !unstored_stop_) unstored_stop_ = why;
  (void)Change(core::StopSession{std::move(why), ok});
  lives_.Apply(core::KillAllLives{});
  if (!core_) SetRunning(false);
}

Result<storage::FrozenRange> HostedSession::FreezeRows() {
  Commit();
  BH_TRY(CheckLoaded());
  const std::string prefix = storage::Ledger::PrefixOf(record_.number);
  return store_.Freeze(prefix, storage::EndOf(prefix));
}

void HostedSession::CloseConnection(core::ConnectionId connection) {
  if (callers_.erase(connection) > 0) (void)Change(core::CloseConnection{connection});
}

void HostedSession::CloseConnectionAfter(core::ConnectionId connection, Task<> wait) {
  (void)ChangeSoon(core::DropWaitingCalls{connection});
  tasks_.Spawn(CloseAfter(connection, std::move(wait)));
}

Task<> HostedSession::CloseAfter(core::ConnectionId connection, Task<> wait) {
  co_await wait;
  CloseConnection(connection);
}

Task<> HostedSession::AwaitRest() {
  while (!IsAtRest()) co_await lives_changed_.Wait();
}

Task<> HostedSession::AwaitStopFinished() {
  while (core_ && view()->state() == core::SessionState::kStopping) co_await state_changed_.Wait();
}

Task<> HostedSession::AwaitRemoval() {
  while (!is_retired_) co_await state_changed_.Wait();
}

core::SessionInfo HostedSession::Describe() {
  core::SessionInfo info = core_ ? view()->Describe() : core::SessionInfo{name()};
  info.id = record_.Id();
  info.created_at = record_.created_at;
  info.snapshots = folder_.SnapshotNames().size();
  if (!core_) {
    if (running_) info.state = core::SessionState::kRunning;
    info.ended = failure_.message;
    return info;
  }
  lives_.Describe(info);
  return info;
}

}  // namespace bulkhead::sessions
