#include "broker/sessions/running_life.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/policy.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/life_folder.h"

#include "broker/sessions/hosted_session.h"
#include "broker/sessions/log.h"
#include "broker/sessions/volumes.h"
#include "protocol/wire/codec.h"
#include "topologies/names.h"

namespace bulkhead::sessions {
namespace {

using sandbox::Cause;

constexpr size_t kMostUnsent = 64 * kMiB;

// Gives a visit the workspace that its volume last had, and the root whose uppermost layer is `top`
// or else the last root too.
void UseOwnLayers(std::optional<std::string> top, sandbox::LifeSpec& spec) {
  const sandbox::Volume volume{spec.volume};
  const std::vector<std::string> root = sandbox::RootUnder(volume);
  if (const auto workspace = sandbox::VolumeLayersOf(volume, spec.layers).workspace;
      !workspace.empty()) {
    const std::string layer = workspace.front().parent_path().filename();
    if (std::ranges::count(root, layer) == 0) spec.snapshot = layer;
  }
  if (!top && !root.empty()) top = root.front();
  spec.root = {};
  if (!top) return;
  const Result<templates::CacheEntry> entry = templates::ReadEntry({spec.layers / *top});
  // Without the entry the start fails, and says that the layer is missing.
  spec.root = entry ? entry->root : sandbox::Root{.layers = {*top}};
}

ProcessId RemoteProcess(core::LifeId life, uint32_t caller) {
  return {-static_cast<int32_t>(caller & INT32_MAX), static_cast<uint64_t>(life)};
}

}  // namespace

RunningLife::RunningLife(const LifeServices& services, HostedSession& session,
                         core::InstanceRef place, Kind kind, std::function<void()> on_change)
    : services_(services),
      session_(session),
      place_(std::move(place)),
      kind_(kind),
      on_change_(std::move(on_change)) {}

RunningLife::~RunningLife() = default;

sandbox::LifeSpec RunningLife::Spec() const {
  const std::string name(core::AgentOf(place_.instance));
  const SessionRecord& record = session_.record();
  sandbox::LifeSpec spec{.session = session_.name(),
                         .instance = place_.instance,
                         .number = static_cast<uint64_t>(place_.life),
                         .folder = session_.folder().life(place_.life),
                         .volume = session_.folder().volumes() / place_.volume};
  // It may have left the topology, and is then adopted only to be killed.
  if (const topologies::Agent* agent = session_.FindAgent(name)) spec.agent = *agent;
  // So that it gets a cgroup to count its time, where there can be one.
  if (!spec.agent.budget.cpu) spec.agent.budget.cpu = session_.topology()->budget.cpu;
  if (const auto seed = record.seeds.find(name); seed != record.seeds.end()) {
    spec.seed = {session_.folder().seeds() / seed->second, seed->second};
  }
  const auto prepared = record.prepared.find(name);
  services_.templates.Apply(
      prepared == record.prepared.end() ? templates::Prepared() : prepared->second,
      IndexOfBase(spec.agent, place_.base), spec);
  for (const auto& [variable, secret] : spec.agent.secrets) {
    const auto value = session_.secrets().find(secret);
    if (value != session_.secrets().end()) spec.env[variable] = value->second;
  }
  if (record.rehearsal && record.rehearsal->run) {
    spec.agent.run = {"sh", "-c", *record.rehearsal->run};
  }
  spec.choice = placement_.choice();
  spec.base = IndexOfBase(spec.agent, place_.base);
  spec.providers = record.source.providers.value_or(providers::Providers());
  spec.operator_env = record.source.surroundings.env;
  spec.secrets = session_.secrets();
  spec.keys = session_.folder().keys();
  if (kind_ == Kind::kVisit) {
    spec.purpose = sandbox::Purpose::kVisit;
    spec.agent.run.clear();
    spec.agent.idle.reset();
    // The topology no longer says what such a volume stands on, and its `files` must not change it.
    if (place_.root || IsDetached(session_, place_)) {
      UseOwnLayers(place_.root, spec);
      spec.seed.reset();
    }
  } else {
    spec.log = session_.lives().LogOf(place_.instance);
  }
  return spec;
}

Result<void> RunningLife::Listen() {
  const Limits& limits = services_.limits;
  BH_ASSIGN(std::filesystem::path path,
            sandbox::PrepareAgentSocket(session_.folder().life(place_.life)));
  const auto make_line = [this](gate::Connection& connection) {
    return services_.make_connection(connection, session_, place_.life);
  };
  BH_ASSIGN(listener_,
            gate::Listener::Open(services_.loop,
                                 {std::move(path), 0666, limits.frame(), limits.connections,
                                  std::max(kMostUnsent, 4 * limits.frame()), make_line}));
  return {};
}

Result<egress::NetworkPlan> RunningLife::PlanNetwork() const {
  const topologies::Agent* agent = session_.FindAgent(core::AgentOf(place_.instance));
  if (agent == nullptr) return egress::NetworkPlan{};
  return egress::PlanFor(*session_.topology(), *agent, session_.name() + "/" + place_.instance);
}

Result<void> RunningLife::OpenNetwork(sandbox::LifeSpec& spec) {
  BH_ASSIGN(egress::NetworkPlan plan, PlanNetwork());
  if (plan.doors.empty() && plan.env.empty()) return {};
  spec.ports = plan.ports();
  spec.env.insert(plan.env.begin(), plan.env.end());
  const auto record = [&session = session_](const egress::NetworkEvent& event) {
    const auto encode = [](const auto& fields) {
      return wire::Encode(core::EventHeader{fields.kEvent, Now()}, fields);
    };
    (void)session.ChangeSoon(core::RecordEvent{std::visit(encode, event)});
  };
  const auto dial = [&session = session_](const std::string& agent, uint16_t port, auto done) {
    session.lives().Dial(agent, port, std::move(done));
  };
  egress::GatewayOptions options{place_.instance, record};
  options.dial = dial;
  options.tapes = session_.tapes();
  if (const std::optional<Rehearsal>& rehearsal = session_.record().rehearsal) {
    options.plays_tapes = true;
    options.is_offline = rehearsal->offline;
  }
  options.metered = [&session = session_, instance = place_.instance](
                        const std::string& /*service*/, uint64_t tokens) {
    (void)session.ChangeSoon(core::ChargeTokens{instance, tokens});
  };
  options.may_call_model = [&session = session_, instance = place_.instance] {
    return session.view() != nullptr ? session.view()->MayCallModel(instance) : Result<void>();
  };
  gateway_ = std::make_unique<egress::Gateway>(services_.loop, std::move(options), std::move(plan),
                                               session_.secrets());
  return {};
}

void RunningLife::UpdateNetwork() {
  if (!gateway_) return;
  Result<egress::NetworkPlan> plan = PlanNetwork();
  gateway_->Update(plan ? std::move(*plan) : egress::NetworkPlan{}, session_.secrets());
}

sandbox::BoxEvents RunningLife::Events() {
  const std::function<void()> pause = [this] {
    if (!killed_) (void)session_.Change(core::PauseForDisk{place_.life});
  };
  return {.started = [this] { NoteStarted(); },
          .ended = [this](const sandbox::Ending& ending) { NoteEnded(ending); },
          .pause_settled = [this](const Result<void>& changed) { NotePauseSettled(changed); },
          .connected =
              [this](uint16_t port, Fd socket) {
                if (gateway_) gateway_->Accept(port, std::move(socket));
              },
          .calling =
              [this](uint32_t caller, Fd socket) {
                if (listener_)
                  listener_->Admit(std::move(socket), RemoteProcess(place_.life, caller));
              },
          .departed =
              [this](uint32_t caller) {
                (void)session_.Change(core::EndProcess{RemoteProcess(place_.life, caller)});
              },
          .agent_ended = [this](const sandbox::Ending& ending) { return NoteAgentEnded(ending); },
          .is_busy = [this] { return IsBusy(); },
          .idle =
              [this] {
                if (place_.paused || killed_ || IsBusy()) return;
                (void)session_.ChangeSoon(core::NoteFrozen{place_.life, true});
                life_->SetPaused(true);
              },
          .fills_disk = kind_ == Kind::kVisit ? nullptr : pause};
}

std::optional<core::LifeId> RunningLife::LifeOfRemote(const ProcessId& process) {
  return process.pid < 0 ? std::optional(core::LifeId{process.birth}) : std::nullopt;
}

void RunningLife::AwaitRemote(const ProcessId& process) {
  const auto caller = static_cast<uint32_t>(-process.pid);
  life_ ? life_->AwaitCaller(caller) : awaited_.push_back(caller);
}

bool RunningLife::IsBusy() {
  const core::SessionView* core = session_.view();
  if (core == nullptr) return true;
  const egress::Traffic traffic = gateway_ ? gateway_->traffic() : egress::Traffic{};
  const uint64_t activity = core->MessagesOf(place_.life) + traffic.bytes_in + traffic.bytes_out;
  const bool may_compute = !life_->abilities().measures_cpu && !core->IsWaiting(place_.life);
  return std::exchange(activity_, activity) != activity || core->IsAtWork(place_.life) ||
         traffic.busy > 0 || life_->visitors() > 0 || may_compute;
}

bool RunningLife::MayFallBack() const {
  if (!life_ || started_ || killed_ || kind_ == Kind::kAdopted) return false;
  const topologies::Agent* agent = session_.FindAgent(core::AgentOf(place_.instance));
  return agent != nullptr && placement_.CanFallBack(*agent);
}

void RunningLife::FallBack(const std::string& refusal) {
  const sandbox::BoxStatus refused = life_->status();
  const std::string next = placement_.FallBack(*session_.FindAgent(core::AgentOf(place_.instance)),
                                               refused.kind, refusal);
  const core::FellBack event{place_.instance, place_.life, refused.kind, next, refusal};
  (void)session_.ChangeSoon(
      core::RecordEvent{wire::Encode(core::EventHeader{core::FellBack::kEvent, Now()}, event)});
  LogInfo(Format("{}: {} falls back to {}, since {}", session_.name(), place_.instance, next,
                 placement_.why()));
  life_.reset();
  has_ended_ = false;
  gateway_.reset();
  listener_.reset();
  Launch();
  session_.NoteLivesChanged();
}

void RunningLife::Launch() {
  launched_ = true;
  sandbox::LifeSpec spec = Spec();
  Result<void> connected = Listen();
  if (connected) connected = OpenNetwork(spec);
  if (kind_ == Kind::kAdopted) {
    if (!spec.agent.providers.empty()) placement_.Load(spec.folder);
    life_ = services_.sandboxes.Adopt(std::move(spec), Events());
  } else if (connected) {
    placement_.Save(spec.folder);
    auto box = services_.sandboxes.Create(std::move(spec), Events());
    if (box) life_ = std::move(*box);
    if (!box) connected = box.error();
  }
  if (!connected) {
    LogError(Format("{}: {}", session_.name(), connected.error().message));
    killed_ |= kind_ == Kind::kAdopted;
    if (kind_ != Kind::kAdopted) {
      return failure_.Set({}, [this, why = connected.error()] {
        NoteEnded({Cause::kNoSandbox, 0, why.message});
      });
    }
  }
  for (const uint32_t caller : std::exchange(awaited_, {})) life_->AwaitCaller(caller);
  // One that was frozen for being idle is thawed, so that its clients can connect to this broker.
  SetPaused(place_.paused);
  if (kind_ == Kind::kAdopted) KeepWhileEntered();  // A detached command may run in it.
  if (killed_) Kill();
}

void RunningLife::Changed() const {
  const std::function<void()> on_change = on_change_;  // It may destroy the member.
  on_change();
}

void RunningLife::NoteStarted() {
  started_ = true;
  session_.lives().proven_kinds().insert(life_->status().kind);
  Changed();
}

void RunningLife::NoteLostFiles(const std::string& why) {
  const std::string text = Format("the changes to its files were not kept: {}", why);
  LogError(Format("{}: {}: {}", session_.name(), place_.instance, text));
  session_.lives()
      .LogOf(place_.instance)
      ->Append(static_cast<uint64_t>(place_.life), sandbox::StdStream::kStderr, Now(), 0,
               Format("bulkhead: {}\n", text));
}

void RunningLife::NoteEnded(sandbox::Ending ending) {
  if (ending.lost_files) NoteLostFiles(*ending.lost_files);
  if (gateway_) gateway_->CloseAll();
  has_ended_ = true;
  ChargeCpu(ending.cpu_seconds);
  if (MayFallBack() && ending.refusal) return FallBack(*ending.refusal);
  const auto finish = [this, ending = std::move(ending)] {
    SettleShortage(ending);
    ending_ = ending;
    Changed();
  };
  if (!listener_) return finish();
  listener_->Drain(finish);
  if (killed_ && session_.view() == nullptr) listener_->AbortConnections();  // See Kill.
}

bool RunningLife::CanHitLimit() const {
  return !killed_ && life_ && life_->abilities().can_hit_limit;
}

void RunningLife::Inquire(std::function<void(bool)> done) {
  session_.lives().tasks().Spawn(PassOn(life_->CheckLimits(), std::move(done)));
}

void RunningLife::Kill() {
  killed_ = true;
  // A call that waits for a closed store would hold up the life's end until the disk has room.
  if (listener_ && session_.view() == nullptr) listener_->AbortConnections();
  if (life_) life_->Kill();
}

sandbox::Box* RunningLife::Enter() {
  if (!life_ || killed_ || MayFallBack() || life_->is_ending()) return nullptr;
  if (!place_.paused) SetPaused(false);
  life_->NoteActivity();
  KeepWhileEntered();
  return life_.get();
}

void RunningLife::SetPaused(bool paused) {
  place_.paused = paused;
  (void)session_.ChangeSoon(core::NoteFrozen{place_.life, false});
  if (!killed_ && life_) life_->SetPaused(paused || is_still_);
}

void RunningLife::SetStill(bool still) {
  if (std::exchange(is_still_, still) != still) SetPaused(place_.paused);
}

Result<void> RunningLife::CheckFilesAreHere() const {
  if (!life_ || life_->abilities().shares_volume) return {};
  return Fail(Code::kUnsupported,
              "the files of {} are in a box of {} until it ends; `bulkhead down {}` brings them "
              "here",
              place_.instance, life_->status().kind, session_.name());
}

void RunningLife::NotePauseSettled(const Result<void>& changed) {
  if (!changed) {
    freeze_failure_ =
        Fail(changed.error().code, "{}: {}", place_.instance, changed.error().message);
    LogError(freeze_failure_->message);
    (void)session_.ChangeSoon(core::NoteFrozen{place_.life, life_->is_paused()});
  }
  session_.NoteLivesChanged();
}

void RunningLife::Describe(core::AgentInfo& info) const {
  if (life_) {
    const sandbox::BoxStatus status = life_->status();
    info.pid = status.pid;
    info.box = status.name;
    if (status.name || !placement_.why().empty()) info.sandbox = status.kind;
    if (status.rented_for)
      info.box_seconds = std::chrono::duration<double>(*status.rented_for).count();
  }
  if (!placement_.why().empty()) info.fallback = placement_.why();
  if (!started_ && kind_ == Kind::kNew) info.state = core::AgentState::kStarting;
  if (!gateway_) return;
  const egress::Traffic traffic = gateway_->traffic();
  info.net_out = traffic.bytes_out;
  info.net_in = traffic.bytes_in;
  if (traffic.busy > 0 && !info.waits_for) info.waits_for = "a service";
}

void RunningLife::MeterCpu() {
  const bool is_wanted = session_.view() != nullptr && session_.view()->HasBudget();
  if (!is_wanted || !life_ || std::exchange(is_metering_, true)) return;
  tasks_.Spawn(PassOn(life_->MeasureCpu(), [this](const sandbox::BoxUsage& usage) {
    is_metering_ = false;
    ChargeCpu(usage.cpu_seconds);
  }));
}

void RunningLife::ChargeCpu(std::optional<double> seconds) {
  if (!seconds || kind_ == Kind::kVisit || session_.view() == nullptr ||
      !session_.view()->HasBudget())
    return;
  const auto used = std::chrono::round<Duration>(std::chrono::duration<double>(*seconds));
  (void)session_.ChangeSoon(core::ChargeCpu{place_.life, used});
}

}  // namespace bulkhead::sessions
