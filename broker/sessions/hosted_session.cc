#include "broker/sessions/hosted_session.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/policy.h"
#include "broker/sessions/call_connection.h"
#include "broker/sessions/log.h"

namespace bulkhead::sessions {
namespace {

// Those who follow the journal hear of messages this much later, so that each wake-up of theirs
// serves many, and messages do not wait for them.
constexpr Duration kJournalLag{20};
constexpr Duration kMeterEvery{500};

}  // namespace

HostedSession::HostedSession(Facilities& facilities, SessionRecord record,
                             std::function<void()> on_state)
    : facilities_(facilities),
      record_(std::move(record)),
      folder_{facilities.home.sessions() / record_.folder},
      on_state_(std::move(on_state)),
      tapes_(std::make_shared<egress::RecordedAnswers>(folder_.recordings(),
                                                       facilities.config.limits.recordings)),
      lives_(facilities, *this),
      timer_(facilities.loop),
      notifier_(facilities.loop),
      recorder_(facilities.loop),
      meter_(facilities.loop) {}

HostedSession::~HostedSession() = default;

const topologies::Agent* HostedSession::FindAgent(std::string_view name) const {
  const auto found = std::find_if(topology_->agents.begin(), topology_->agents.end(),
                                  [&](const auto& agent) { return agent.name == name; });
  return found == topology_->agents.end() ? nullptr : &*found;
}

bool HostedSession::IsFresh(std::string_view instance) const {
  const topologies::Agent* agent = FindAgent(core::AgentOf(instance));
  return agent != nullptr && agent->fresh;
}

void HostedSession::Amend(SessionRecord record,
                          std::shared_ptr<const topologies::Topology> topology,
                          secrets::Secrets secrets) {
  record_ = std::move(record);
  topology_ = std::move(topology);
  secrets_ = std::move(secrets);
  record_changed_ = true;
  lives_.UpdateNetworks();
}

void HostedSession::Record(std::string_view event) {
  if (!core_) return;
  core_->Record(event);
  CommitSoon();
}

void HostedSession::ChargeTokens(std::string_view instance, uint64_t tokens) {
  if (!core_) return;
  core_->ChargeTokens(instance, tokens, Now());
  CommitSoon();
}

void HostedSession::ChargeCpu(core::LifeId life, Duration total) {
  if (!core_) return;
  core_->ChargeCpu(life, total, Now());
  CommitSoon();
}

void HostedSession::CommitSoon() {
  if (!recorder_.armed()) recorder_.Set({}, [this] { Commit(); });
}

void HostedSession::Load() {
  const Config& config = facilities_.config;
  const auto loaded = [&]() -> Result<void> {
    BH_ASSIGN(topology_, ReadTopology(record_.source, config.limits, /*is_new=*/false));
    BH_ASSIGN(secrets_, secrets::Load(folder_.secrets()));
    core::Session::Options options{record_.number, name(),        topology_,
                                   epoch(),        config.limits, config.idle_replica};
    if (record_.rehearsal) options.soloist = record_.rehearsal->instance;
    options.clock = [&clock = facilities_.clock] { return clock.Now(); };
    // Nobody is there to give it a secret that is no longer stored.
    options.resumes = facilities_.resumes_sessions && secrets::Merge(*topology_, secrets_, {}).ok();
    BH_ASSIGN(core_, core::Session::Load(facilities_.store.view(), std::move(options), Now()));
    return {};
  }();
  if (!loaded) return Unload(loaded.error());
  if (std::exchange(record_.copy, std::nullopt)) {
    core_->Detach("it is a copy that has not been started", Now());
    record_changed_ = true;
  }
  if (unstored_stop_) core_->Stop(*unstored_stop_, std::nullopt, Now());
  lives_.NoteVanished();
  WatchAbsentProcesses();
  lives_.Reconcile();
  AwaitAbsentRemoteProcesses();
  Commit();
}

void HostedSession::Unload(Error why) {
  if (!facilities_.store.failure()) LogError(Format("{}: {}", name(), why.message));
  for (const core::ConnectionId caller : callers_) {
    if (const auto line = facilities_.lines.find(caller); line != facilities_.lines.end()) {
      line->second->connection().Abort();
    }
  }
  Retire(std::move(why));
  if (!unstored_stop_) return;
  // The stop must end without the core, since `shutdown` and `rm` wait for it.
  facilities_.loop.Post([this, self = shared_from_this()] {
    if (!core_ && unstored_stop_) Stop(*unstored_stop_);
  });
}

void HostedSession::Retire(Error why) {
  failure_ = std::move(why);
  core_.reset();
  record_changed_ = false;
  callers_.clear();
  absent_.clear();
  timer_.Cancel();
  Notify();
}

void HostedSession::WatchAbsentProcesses() {
  for (const ProcessId& process : core_->AbsentProcesses()) {
    if (RunningLife::LifeOfRemote(process)) continue;
    Fd fd = OpenProcess(process);
    if (!fd) {
      core_->ProcessEnded(process, Now());
      continue;
    }
    auto watch = std::make_unique<Watch>(facilities_.loop, fd.get());
    const auto entry = absent_.insert(absent_.end(), {std::move(fd), std::move(watch)});
    entry->watch->WhenReadable([this, entry, process] {
      absent_.erase(entry);
      core_->ProcessEnded(process, Now());
      Commit();
    });
  }
}

// Those of a life that is gone go with it.
void HostedSession::AwaitAbsentRemoteProcesses() {
  if (!core_) return;
  for (const ProcessId& process : core_->AbsentProcesses()) {
    const std::optional<core::LifeId> life = RunningLife::LifeOfRemote(process);
    if (RunningLife* running = life ? lives_.Find(*life) : nullptr) running->AwaitRemote(process);
  }
}

void HostedSession::Commit() {
  if (!core_) return;
  Result<core::Effects> effects = core_->TakeEffects();
  if (!effects) return Unload(effects.error());
  if (std::exchange(record_changed_, false)) PutRecord(record_, effects->batch);
  if (const auto written = facilities_.store.Write(effects->batch); !written) {
    return Unload(written.error());
  }
  const bool is_stopped = core_->state() == core::SessionState::kStopped;
  if (is_stopped) unstored_stop_.reset();
  SetRunning(!is_stopped);
  Send(effects->outgoing);
  for (const core::LifeOrder& order : effects->orders) lives_.Obey(order);
  ArmTimer();
  ArmMeter();
  if (!steps_.empty() && !effects->batch.changes.empty() && !notifier_.armed()) {
    notifier_.Set(record_.rehearsal ? Duration() : kJournalLag, [this] { Notify(); });
  }
}

void HostedSession::Send(const std::vector<core::Outgoing>& outgoing) {
  const auto each_connection = [&lines = facilities_.lines](core::ConnectionId id,
                                                            const auto& act) {
    if (const auto found = lines.find(id); found != lines.end()) act(found->second->connection());
  };
  const bool synced = facilities_.store.IsSynced();
  std::vector<core::ConnectionId> held;
  for (const core::Outgoing& out : outgoing) {
    const bool hold = out.after_sync && !synced;
    each_connection(out.connection, [&](gate::Connection& to) { to.Send(out.frame, hold); });
    if (hold) held.push_back(out.connection);
  }
  for (const core::Outgoing& out : outgoing) {
    each_connection(out.connection, [](gate::Connection& to) { to.Flush(); });
  }
  if (held.empty()) return;
  facilities_.store.AfterSync([each_connection, held = std::move(held)](const Result<void>& sync) {
    for (const core::ConnectionId id : held) {
      each_connection(id, [&](gate::Connection& to) { sync ? to.Release(1) : to.Abort(); });
    }
    for (const core::ConnectionId id : held)
      each_connection(id, [](gate::Connection& to) { to.Flush(); });
  });
}

void HostedSession::SetRunning(bool running) {
  if (std::exchange(running_, running) == running) return;
  LogInfo(Format("{} is {}", name(), running ? "running" : "stopped"));
  if (!running) lives_.SweepBoxes();
  on_state_();
  Notify();
}

void HostedSession::ArmTimer() {
  const std::optional<Instant> due = core_->NextDeadline();
  // A timer that is early costs one idle tick, which is less than setting it for every call.
  if (!due || (timer_.armed() && timer_due_ <= *due)) return;
  timer_due_ = *due;
  timer_.Set(*due - facilities_.clock.Now(), [this] {
    core_->Tick(Now());
    Commit();
  });
}

void HostedSession::ArmMeter() {
  if (!core_ || !core_->HasBudget() || !running_ || meter_.armed()) return;
  meter_.Set(kMeterEvery, [this] {
    lives_.MeterCpu();
    ArmMeter();
  });
}

void HostedSession::ConnectionClosed(core::ConnectionId connection) {
  if (callers_.erase(connection) == 0) return;
  core_->ConnectionClosed(connection, Now());
  Commit();
}

void HostedSession::Stop(std::string why) {
  if (running_ && !unstored_stop_) unstored_stop_ = why;
  if (core_) core_->Stop(std::move(why), std::nullopt, Now());
  Commit();
  lives_.KillAll();
  if (!core_) SetRunning(false);
}

core::SessionInfo HostedSession::Describe() {
  core::SessionInfo info = core_ ? core_->Describe() : core::SessionInfo{name()};
  info.id = record_.Id();
  info.created_at = record_.created_at;
  info.snapshots = folder_.SnapshotNames().size();
  if (!core_) {
    if (running_) info.state = core::SessionState::kRunning;
    info.ended = failure_.message;
    return info;
  }
  VisitRunning(info,
               [](core::AgentInfo& agent, const RunningLife& running) { running.Describe(agent); });
  lives_.box_time().Describe(info);
  return info;
}

void HostedSession::AddUsage(const std::shared_ptr<core::SessionInfo>& info) {
  VisitRunning(*info, [&](core::AgentInfo& agent, RunningLife& running) {
    running.Measure([info, &agent](const cgroups::ResourceUsage& usage) {
      agent.cpu_seconds = usage.cpu_seconds;
      agent.memory = usage.memory;
      agent.disk = usage.disk;
    });
  });
  if (!core_) return;
  for (core::AgentInfo& agent : info->agents) {
    const Result<core::InstanceRef> place = core_->PlaceOfInstance(agent.name);
    if (!place || place->living || place->volume.empty()) continue;
    facilities_.enclosures.MeasureDisk(
        folder().volumes() / place->volume,
        [info, &agent](const cgroups::ResourceUsage& usage) { agent.disk = usage.disk; });
  }
}

void HostedSession::VisitRunning(core::SessionInfo& info,
                                 const std::function<void(core::AgentInfo&, RunningLife&)>& visit) {
  if (!core_) return;
  std::map<std::string, RunningLife*> by_instance;
  for (const core::InstanceRef& place : core_->Lives())
    by_instance[place.instance] = lives_.Find(place.life);
  for (core::AgentInfo& agent : info.agents) {
    if (RunningLife* running = by_instance[agent.name]) visit(agent, *running);
  }
}

void HostedSession::Until(std::function<bool()> step) {
  if (!step()) steps_.push_back(std::move(step));
}

void HostedSession::Notify() {
  if (std::exchange(notifying_soon_, true)) return;
  facilities_.loop.Post([this, self = shared_from_this()] {
    notifying_soon_ = false;
    for (auto& step : std::exchange(steps_, {})) Until(std::move(step));
  });
}

}  // namespace bulkhead::sessions
