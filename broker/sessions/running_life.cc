#include "broker/sessions/running_life.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/policy.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/layering.h"

#include "broker/sessions/hosted_session.h"
#include "broker/sessions/log.h"
#include "broker/sessions/relay_life.h"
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
  } else if (spec.agent.external && kind_ != Kind::kVisit) {
    MakeRelayOf(session_.folder(), services_.limits, spec);
  }
  if (kind_ == Kind::kVisit) {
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

sandbox::LifeEvents RunningLife::LifeEvents() {
  return {.started = [this] { NoteStarted(); },
          .ended = [this](const sandbox::Ending& ending) { NoteEnded(ending); },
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
          .agent_ended = [this](const sandbox::Ending& ending) { return NoteAgentEnded(ending); }};
}

std::optional<core::LifeId> RunningLife::LifeOfRemote(const ProcessId& process) {
  return process.pid < 0 ? std::optional(core::LifeId{process.birth}) : std::nullopt;
}

void RunningLife::AwaitRemote(const ProcessId& process) {
  const auto caller = static_cast<uint32_t>(-process.pid);
  life_ ? life_->AwaitCaller(caller) : awaited_.push_back(caller);
}

cgroups::EnclosureEvents RunningLife::EnclosureEvents() {
  const std::function<void()> pause = [this] {
    if (!killed_) (void)session_.Change(core::PauseForDisk{place_.life});
  };
  return {.hit = [this] { life_->Kill(); },
          .is_busy = [this] { return IsBusy(); },
          .idle =
              [this] {
                if (place_.paused || killed_ || IsBusy()) return;
                (void)session_.ChangeSoon(core::NoteFrozen{place_.life, true});
                SetFrozen(true);
              },
          .fills_disk = kind_ == Kind::kVisit ? nullptr : pause};
}

bool RunningLife::IsBusy() {
  const core::SessionView* core = session_.view();
  if (core == nullptr) return true;
  const egress::Traffic traffic = gateway_ ? gateway_->traffic() : egress::Traffic{};
  const uint64_t activity = core->MessagesOf(place_.life) + traffic.bytes_in + traffic.bytes_out;
  // A provider's box has no meter that could tell.
  const bool may_compute = box_ != nullptr && !core->IsWaiting(place_.life);
  return std::exchange(activity_, activity) != activity || core->IsAtWork(place_.life) ||
         traffic.busy > 0 || life_->visitors() > 0 || may_compute;
}

// Settles the spec's kind. An adopted life has the one that it started with, whatever the topology
// now says.
Result<void> RunningLife::Enclose(sandbox::LifeSpec& spec) {
  using topologies::SandboxKind;
  std::unique_ptr<providers::BoxEnclosure> box;
  if (kind_ == Kind::kAdopted) {
    if (!spec.agent.providers.empty()) placement_.Load(spec.folder);
    box = services_.boxes.Reclaim(spec, EnclosureEvents());
  } else {
    BH_ASSIGN(const auto choice, placement_.Choose(spec.agent, IndexOfBase(spec.agent, place_.base),
                                                   session_.record().source, session_.secrets()));
    placement_.Save(spec.folder);
    if (choice) box = services_.boxes.Enclose(spec, *choice, EnclosureEvents());
    if (choice && !choice->image.empty()) spec.root = {.is_image = true};
  }
  box_ = box.get();
  if (box) {
    spec.agent.sandbox = SandboxKind::kProvider;
    enclosure_ = std::move(box);
  } else if (kind_ == Kind::kAdopted) {
    if (spec.agent.sandbox == SandboxKind::kProvider) spec.agent.sandbox = SandboxKind::kBubblewrap;
    enclosure_ = services_.enclosures.Adopt(spec, EnclosureEvents());
  } else {
    enclosure_ = services_.enclosures.Create(spec, EnclosureEvents());
    spec.confine = enclosure_->confine();
  }
  return {};
}

std::optional<providers::BoxStatus> RunningLife::box() const {
  return box_ == nullptr ? std::nullopt : std::optional(box_->status());
}

bool RunningLife::MayFallBack() const {
  if (box_ == nullptr || started_ || killed_ || kind_ == Kind::kAdopted) return false;
  const topologies::Agent* agent = session_.FindAgent(core::AgentOf(place_.instance));
  return agent != nullptr && placement_.CanFallBack(*agent);
}

void RunningLife::FallBack() {
  const providers::BoxStatus refused = box_->status();
  const std::string next =
      placement_.FallBack(*session_.FindAgent(core::AgentOf(place_.instance)), refused);
  const core::FellBack event{place_.instance, place_.life, refused.kind, next,
                             refused.refusal.value_or("")};
  (void)session_.ChangeSoon(
      core::RecordEvent{wire::Encode(core::EventHeader{core::FellBack::kEvent, Now()}, event)});
  LogInfo(Format("{}: {} falls back to {}, since {}", session_.name(), place_.instance, next,
                 placement_.why()));
  std::error_code ignored;
  std::filesystem::remove(sandbox::LifeFolder{session_.folder().life(place_.life)}.ending(),
                          ignored);
  box_ = nullptr;
  life_.reset();
  concluded_.reset();
  gateway_.reset();
  listener_.reset();
  Launch();
  session_.NoteLivesChanged();
}

void RunningLife::Launch() {
  launched_ = true;
  sandbox::LifeSpec spec = Spec();
  is_relay_ = spec.is_relay;
  Result<void> connected = Listen();
  if (connected) connected = OpenNetwork(spec);
  if (connected || kind_ == Kind::kAdopted) {
    if (Result<void> enclosed = Enclose(spec); !enclosed) connected = std::move(enclosed);
  }
  if (!connected) {
    LogError(Format("{}: {}", session_.name(), connected.error().message));
    killed_ |= kind_ == Kind::kAdopted;
    if (kind_ != Kind::kAdopted) {
      return services_.loop.Post([this, alive = std::weak_ptr(alive_), why = connected.error()] {
        if (!alive.expired()) NoteEnded({Cause::kNoSandbox, 0, why.message});
      });
    }
  }
  sandbox::LifeEvents events = LifeEvents();
  life_ = kind_ == Kind::kAdopted ? services_.sandboxes.Adopt(std::move(spec), std::move(events))
                                  : services_.sandboxes.Start(std::move(spec), std::move(events));
  // A paused box cannot say that it has started, and others wait to hear that.
  if (box_ != nullptr && box_->IsFrozen() && place_.paused) {
    services_.loop.Post([this, alive = std::weak_ptr(alive_)] {
      if (!alive.expired() && enclosure_) NoteStarted();
    });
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
  if (box_ != nullptr) session_.lives().proven_kinds().insert(box_->status().kind);
  const std::optional<int32_t> pid = life_->pid();
  if (pid || box_ != nullptr) enclosure_->Started(pid.value_or(0));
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
  is_metering_ = false;  // One more time, whatever is under way.
  MeterCpu();
  const auto drain = [this, alive = std::weak_ptr(alive_)](sandbox::Ending concluded) {
    if (alive.expired()) return;
    if (MayFallBack() && box_->status().refusal) return FallBack();
    const auto finish = [this, concluded = std::move(concluded)] {
      SettleShortage(concluded);
      ending_ = concluded;
      Changed();
    };
    if (!listener_) return finish();
    listener_->Drain(finish);
    if (killed_ && session_.view() == nullptr) listener_->AbortConnections();  // See Kill.
  };
  if (!enclosure_) return drain(std::move(ending));
  concluded_ = std::move(enclosure_);
  concluded_->Conclude(std::move(ending), drain);
}

bool RunningLife::CanHitLimit() const {
  const auto& enclosure = enclosure_ ? enclosure_ : concluded_;
  return !killed_ && enclosure && enclosure->CanBeHit();
}

void RunningLife::Inquire(std::function<void(bool)> done) {
  (enclosure_ ? enclosure_ : concluded_)->Inquire(std::move(done));
}

void RunningLife::Kill() {
  killed_ = true;
  // A call that waits for a closed store would hold up the life's end until the disk has room.
  if (listener_ && session_.view() == nullptr) listener_->AbortConnections();
  if (!life_) return;
  SetFrozen(false);
  life_->Kill();
}

sandbox::Life* RunningLife::Enter() {
  if (!enclosure_ || killed_ || MayFallBack() || life_->is_ending()) return nullptr;
  if (!place_.paused) SetPaused(false);
  enclosure_->ResetIdleTime();
  KeepWhileEntered();
  return life_.get();
}

void RunningLife::SetPaused(bool paused) {
  place_.paused = paused;
  (void)session_.ChangeSoon(core::NoteFrozen{place_.life, false});
  if (!killed_) SetFrozen(paused || is_still_);
}

void RunningLife::SetStill(bool still) {
  if (std::exchange(is_still_, still) != still) SetPaused(place_.paused);
}

Result<void> RunningLife::CheckFilesAreHere() const {
  if (box_ == nullptr) return {};
  return Fail(Code::kUnsupported,
              "the files of {} are in a box of {} until it ends; `bulkhead down {}` brings them "
              "here",
              place_.instance, box_->status().kind, session_.name());
}

void RunningLife::SetFrozen(bool frozen) {
  // A relay's peers would take it for gone. A paused agent gets no mail all the same.
  if (!enclosure_ || is_relay_ || enclosure_->IsFrozen() == frozen) return;
  ++state_changes_;
  auto done = [this, alive = std::weak_ptr(alive_)](const Result<void>& changed) {
    if (alive.expired()) return;
    --state_changes_;
    if (!changed) {
      freeze_failure_ =
          Fail(changed.error().code, "{}: {}", place_.instance, changed.error().message);
      LogError(freeze_failure_->message);
      if (enclosure_)
        (void)session_.ChangeSoon(core::NoteFrozen{place_.life, enclosure_->IsFrozen()});
    }
    session_.NoteLivesChanged();
  };
  frozen ? enclosure_->Freeze(std::move(done)) : enclosure_->Thaw(std::move(done));
}

void RunningLife::Describe(core::AgentInfo& info) const {
  if (life_) info.pid = life_->pid();
  if (const std::optional<providers::BoxStatus> status = box()) {
    info.sandbox = status->kind;
    info.box = status->name;
    info.box_seconds = std::chrono::duration<double>(status->age).count();
  }
  if (!placement_.why().empty()) {
    if (box_ == nullptr) info.sandbox = topologies::NameOf(topologies::SandboxKind::kBubblewrap);
    info.fallback = placement_.why();
  }
  if (!started_ && kind_ == Kind::kNew) info.state = core::AgentState::kStarting;
  if (!gateway_) return;
  const egress::Traffic traffic = gateway_->traffic();
  info.net_out = traffic.bytes_out;
  info.net_in = traffic.bytes_in;
  if (traffic.busy > 0 && !info.waits_for) info.waits_for = "a service";
}

void RunningLife::MeterCpu() {
  const bool is_wanted = session_.view() != nullptr && session_.view()->HasBudget();
  if (!is_wanted || !enclosure_ || kind_ == Kind::kVisit || std::exchange(is_metering_, true))
    return;
  enclosure_->MeasureCpu([this,
                          alive = std::weak_ptr(alive_)](const cgroups::ResourceUsage& usage) {
    if (alive.expired()) return;
    is_metering_ = false;
    if (!usage.cpu_seconds) return;
    const std::chrono::duration<double> seconds(*usage.cpu_seconds);
    (void)session_.ChangeSoon(core::ChargeCpu{place_.life, std::chrono::round<Duration>(seconds)});
  });
}

void RunningLife::Measure(std::function<void(cgroups::ResourceUsage)> done) {
  enclosure_ ? enclosure_->Measure(std::move(done)) : done({});
}

}  // namespace bulkhead::sessions
