// How a life gets its box. RunningSandbox::Launch lists the steps.
#include <algorithm>
#include <utility>

#include "base/fd.h"
#include "base/format.h"
#include "broker/core/policy.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/log.h"
#include "broker/sessions/running_sandbox.h"
#include "broker/sessions/volumes.h"
#include "protocol/wire/codec.h"

namespace bulkhead::sessions {
namespace {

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

}  // namespace

void RunningSandbox::Launch() {
  // 1. Describe the box. This comes first because it only reads, and later steps add to the spec.
  sandbox::LifeSpec spec = MakeSpec();
  // 2. Listen on the agent's socket. The agent's first call must find it, and this makes the life's
  //    folder, by which the next broker knows that the launch began.
  Result<void> ready = Listen();
  // 3. Open the gateway. The box must be told its ports and addresses before the agent starts.
  if (ready) ready = OpenNetwork(spec);
  // 4. Get the box. This comes last, so that nothing runs if an earlier step has failed. A box that
  //    runs already is adopted even then, since that is the only way to kill it.
  if (order_.kind == core::SandboxOrder::Kind::kAdopt) {
    box_ = services_.sandboxes.Adopt(std::move(spec), Events());
  } else if (ready) {
    ready = CreateBox(std::move(spec));
  }
  if (!ready) {
    LogError(Format("{}: {}", session_.name(), ready.error().message));
    if (!box_)
      return finishing_.Spawn(Finish({sandbox::Cause::kNoSandbox, 0, ready.error().message}));
    box_->Kill();
  }
  // 5. Report what the box can do. The core may then pause it, which must precede the agent's
  // start.
  const sandbox::BoxAbilities can = box_->abilities();
  session_.lives().Apply(core::BoxOpened{life_, box_->status().kind, can.pauses, can.shares_volume,
                                         box_->is_paused()});
}

sandbox::LifeSpec RunningSandbox::MakeSpec() const {
  const core::InstanceRef& place = order_.place;
  const std::string name(core::AgentOf(place.instance));
  const SessionRecord& record = session_.record();
  sandbox::LifeSpec spec{.session = session_.name(),
                         .instance = place.instance,
                         .number = static_cast<uint64_t>(life_),
                         .folder = session_.folder().life(life_),
                         .volume = session_.folder().volumes() / place.volume};
  // An agent that has left the topology is adopted only to be killed.
  if (const topologies::Agent* agent = session_.FindAgent(name)) spec.agent = *agent;
  // A session's budget gets each box a cgroup that counts its time, where there can be one.
  if (!spec.agent.budget.cpu) spec.agent.budget.cpu = session_.topology()->budget.cpu;
  if (const auto seed = record.seeds.find(name); seed != record.seeds.end()) {
    spec.seed = {session_.folder().seeds() / seed->second, seed->second};
  }
  spec.choice = order_.choice;
  spec.base = IndexOfBase(spec.agent, place.base);
  spec.providers = record.source.providers.value_or(providers::Providers());
  spec.operator_env = record.source.surroundings.env;
  spec.secrets = session_.secrets();
  spec.keys = session_.folder().keys();
  const auto prepared = record.prepared.find(name);
  services_.templates.Apply(
      prepared == record.prepared.end() ? templates::Prepared() : prepared->second, spec.base,
      spec);
  for (const auto& [variable, secret] : spec.agent.secrets) {
    const auto value = session_.secrets().find(secret);
    if (value != session_.secrets().end()) spec.env[variable] = value->second;
  }
  if (!core::IsVisit(life_)) {
    if (record.rehearsal && record.rehearsal->run)
      spec.agent.run = {"sh", "-c", *record.rehearsal->run};
    spec.log = session_.lives().LogOf(place.instance);
    return spec;
  }
  spec.purpose = sandbox::Purpose::kVisit;
  spec.agent.run.clear();
  spec.agent.idle.reset();
  // The topology no longer says what such a volume stands on, and its `files` must not change it.
  if (place.root || IsDetached(session_, place)) {
    UseOwnLayers(place.root, spec);
    spec.seed.reset();
  }
  return spec;
}

Result<void> RunningSandbox::Listen() {
  const Limits& limits = services_.limits;
  BH_ASSIGN(fs::path path, sandbox::PrepareAgentSocket(session_.folder().life(life_)));
  const auto make_handler = [this](gate::Connection& connection) {
    return services_.make_connection(connection, session_, life_);
  };
  BH_ASSIGN(listener_,
            gate::Listener::Open(services_.loop,
                                 {std::move(path), 0666, limits.frame(), limits.connections,
                                  std::max(kMostUnsent, 4 * limits.frame()), make_handler}));
  return {};
}

Result<egress::NetworkPlan> RunningSandbox::PlanNetwork() const {
  const std::string& instance = order_.place.instance;
  const topologies::Agent* agent = session_.FindAgent(core::AgentOf(instance));
  if (agent == nullptr) return egress::NetworkPlan{};
  return egress::PlanFor(*session_.topology(), *agent, session_.name() + "/" + instance);
}

Result<void> RunningSandbox::OpenNetwork(sandbox::LifeSpec& spec) {
  BH_ASSIGN(egress::NetworkPlan plan, PlanNetwork());
  if (plan.service_ports.empty() && plan.env.empty()) return {};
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
  egress::GatewayOptions options{order_.place.instance, record};
  options.dial = dial;
  options.recordings = session_.recordings();
  if (const std::optional<Rehearsal>& rehearsal = session_.record().rehearsal) {
    options.plays_recordings = true;
    options.is_offline = rehearsal->offline;
  }
  options.metered = [&session = session_, instance = order_.place.instance](
                        const std::string& /*service*/, uint64_t tokens) {
    (void)session.ChangeSoon(core::ChargeTokens{instance, tokens});
  };
  options.may_call_model = [&session = session_, instance = order_.place.instance] {
    return session.view() != nullptr ? session.view()->MayCallModel(instance) : Result<void>();
  };
  gateway_ = std::make_unique<egress::Gateway>(services_.loop, std::move(options), std::move(plan),
                                               session_.secrets());
  return {};
}

void RunningSandbox::UpdateNetwork() {
  if (!gateway_) return;
  Result<egress::NetworkPlan> plan = PlanNetwork();
  gateway_->Update(plan ? std::move(*plan) : egress::NetworkPlan{}, session_.secrets());
}

Result<void> RunningSandbox::CreateBox(sandbox::LifeSpec spec) {
  BH_ASSIGN(box_, services_.sandboxes.Create(std::move(spec), Events()));
  if (order_.fallback.empty()) return {};
  LogInfo(Format("{}: {} falls back to {}, since {}", session_.name(), order_.place.instance,
                 box_->status().kind, order_.fallback));
  // For the broker that adopts the box. Without it, `ps` only lacks the reason.
  const Result<void> saved =
      ReplaceFile(session_.folder().fallback(life_), order_.fallback, /*sync=*/false);
  if (!saved) LogError(saved.error().message);
  return {};
}

}  // namespace bulkhead::sessions
