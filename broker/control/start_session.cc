#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/format.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/control/file_checks.h"
#include "broker/control/handlers.h"
#include "broker/control/topology_diff.h"
#include "broker/sessions/volumes.h"
#include "topologies/checks.h"
#include "topologies/names.h"
#include "topologies/sandbox_fit.h"

namespace bulkhead::control {
namespace {

using sessions::Directory;
using Session = Directory::Session;
using Topology = std::shared_ptr<const topologies::Topology>;

// Adds the session's state to `answer`, and the warnings that follow from it.
Up::Answer WithState(Up::Answer answer, sessions::HostedSession& session) {
  answer.session = session.Describe();
  std::vector<std::string> unconfined;
  for (const topologies::Agent& agent : session.topology()->agents) {
    if (agent.sandbox == topologies::SandboxKind::kLocal) unconfined.push_back(agent.name);
  }
  if (!unconfined.empty()) {
    answer.warnings.push_back(
        Format("sandbox: local is no sandbox, so {} can read and change all that you can",
               Join(unconfined)));
  }
  for (const AgentInfo& agent : answer.session.agents) {
    if (agent.state == core::AgentState::kRestarting && agent.waits_for) {
      answer.warnings.push_back(
          Format("{} waits for {}, and will start by itself", agent.name, *agent.waits_for));
    }
    if (!agent.fallback) continue;
    answer.warnings.push_back(
        Format("{} falls back to {}, since {}", agent.name, agent.sandbox, *agent.fallback));
  }
  for (std::string& warning : topologies::Warnings(*session.topology())) {
    answer.warnings.push_back(std::move(warning));
  }
  return answer;
}

// Tells when a session's lives have started or failed to. For one that is being killed, as when the
// topology has changed, that is when its instance's next life has.
class StartingLives {
 public:
  explicit StartingLives(sessions::HostedSession& session) {
    for (const core::InstanceRef& place : session.view()->Lives()) {
      if (session.lives().table().IsBeingKilled(place.life)) {
        replaced_[place.instance] = place.life;
      } else {
        starting_.push_back(place.life);
      }
    }
  }

  bool HaveStarted(sessions::HostedSession& session) {
    if (!replaced_.empty()) NoteSuccessors(session.view()->Lives());
    return replaced_.empty() && std::ranges::none_of(starting_, [&](core::LifeId life) {
             return session.lives().table().IsStarting(life);
           });
  }

 private:
  void NoteSuccessors(const std::vector<core::InstanceRef>& lives) {
    const auto replaced = std::exchange(replaced_, {});
    for (const core::InstanceRef& place : lives) {
      const auto old = replaced.find(place.instance);
      if (old == replaced.end()) continue;
      if (old->second == place.life) {
        replaced_.insert(*old);
      } else {
        starting_.push_back(place.life);
      }
    }
  }

  std::map<std::string, core::LifeId> replaced_;  // By instance.
  std::vector<core::LifeId> starting_;
};

// Starts the agents, and returns once they have started or failed to. A session that `is_new` has
// nothing to lose, and goes if a sandbox cannot be made.
Task<Result<void>> StartAgents(Broker& broker, Session session, bool is_new,
                               PendingStart& pending) {
  // An agent that printed nothing has no log once the broker has restarted, but it has a volume.
  const auto has_lived = [](const AgentInfo& agent) { return agent.lives > 0; };
  const bool never_ran = is_new && session->lives().logs().empty() &&
                         std::ranges::none_of(session->Describe().agents, has_lived);
  session->lives().TakeSandboxFailure();
  BH_CO_TRY(session->Change(core::StartSession()));
  StartingLives starting(*session);
  while (true) {
    BH_CO_TRY(session->CheckLoaded());
    BH_CO_TRY(pending.Check());
    if (starting.HaveStarted(*session)) break;
    co_await Unless(pending.cancelled, session->AwaitLivesChange());
  }
  const std::optional<Error> failure = session->lives().TakeSandboxFailure();
  if (!failure) co_return {};
  if (never_ran) std::ignore = co_await broker.directory().Remove(session);
  co_return *failure;
}

// The last step of a start that has succeeded.
Answering<Up> AddConflictsAndSync(Broker& broker, Session session, Up::Answer answer) {
  const std::vector<std::string> conflicts = co_await FindFileConflicts(broker.loop(), *session);
  answer.warnings.insert(answer.warnings.end(), conflicts.begin(), conflicts.end());
  BH_CO_TRY(co_await broker.store().Sync());
  co_return answer;
}

// The agents whose every kind of sandbox takes a registry's image by its name.
std::set<std::string> AgentsThatFetchImages(const topologies::Topology& topology,
                                            const TopologySource& source) {
  const auto takes_images = [&](const topologies::ProviderChoice& choice) {
    const providers::Provider* provider = sessions::ProviderOf(source, choice);
    return provider != nullptr && provider->takes_images;
  };
  std::set<std::string> names;
  for (const topologies::Agent& agent : topology.agents) {
    if (agent.sandbox == topologies::SandboxKind::kProvider &&
        std::ranges::all_of(agent.providers, takes_images)) {
      names.insert(agent.name);
    }
  }
  return names;
}

// One `up`, which has claimed the session's name.
class SessionStart {
 public:
  SessionStart(OperatorCall& call, Up& up, Topology topology, PendingStart& pending)
      : call_(call),
        broker_(call.broker),
        up_(up),
        topology_(std::move(topology)),
        pending_(pending) {}

  Answering<Up> Run(std::string name) {
    BH_CO_TRY(FindSession(name));
    templates::Templates::Reservation layers(broker_.templates());
    if (topology_) {
      if (up_.secret_files) BH_CO_TRY(co_await CheckSecretsStayHidden());
      BH_CO_TRY(co_await PrepareTemplates(layers));
    }

    const auto copy_files = [this] { return CopyFiles(Folder(), broker_.home().root()); };
    Result<void> ready = co_await broker_.loop().Offload(copy_files);
    if (ready && session_) co_await session_->AwaitStopFinished();
    if (ready) ready = CheckBroker();
    if (!ready) {
      const auto remove_files = [this] { (void)RemoveTree(Folder().root); };
      if (!session_) co_await broker_.loop().Offload(remove_files);
      co_return ready.error();
    }

    BH_CO_TRY(OpenSession());
    if (up_.hold.value_or(false)) {
      call_.connection->held.push_back(session_);
      answer_ = WithState(answer_, *session_);
      BH_CO_TRY(co_await broker_.store().Sync());
      co_return answer_;
    }
    BH_CO_TRY(co_await StartAgents(broker_, session_, answer_.created, pending_));
    co_return co_await AddConflictsAndSync(broker_, session_, WithState(answer_, *session_));
  }

 private:
  Result<void> CheckBroker() const {
    BH_TRY(pending_.Check());
    if (broker_.is_shutting_down()) return Error{Code::kUnavailable, "the broker is shutting down"};
    if (call_.connection->closed.is_set()) return NobodyWaits();
    if (const auto& failure = broker_.store().failure()) return *failure;
    return session_ ? session_->CheckLoaded() : Result<void>();
  }

  Result<void> FindSession(const std::string& name) {
    const bool by_id = IsId(up_.name.value_or(""));
    const Result<Session> existing = broker_.directory().Find(by_id ? *up_.name : name);
    if (existing) session_ = *existing;
    BH_TRY(CheckBroker());
    if (!existing && (by_id || !topology_)) return existing.error();
    answer_.created =
        !session_ || (!call_.key.empty() && session_->record().created_by == call_.key);
    if (!answer_.created && up_.only_new.value_or(false)) {
      return Fail(Code::kConflict,
                  "there is a session {0} already; choose another name, resume it with "
                  "`bulkhead up --name {0}`, or `bulkhead rm {0}`",
                  name);
    }
    record_ = session_ ? session_->record() : broker_.directory().NewRecord(name);
    if (!session_) {
      record_.created_by = call_.key;
      record_.linger_ms = up_.linger_ms;
      record_.owner = up_.owner;
    } else if (up_.linger_ms && up_.linger_ms != record_.linger_ms) {
      return Error{Code::kInvalid, "only a new session can be given linger_ms"};
    } else if (up_.owner && up_.owner != record_.owner) {
      return Fail(Code::kConflict,
                  "there is a session {} already, and only a new one can be tied to a process",
                  name);
    }
    BH_ASSIGN(secrets_,
              secrets::Merge(
                  topology_ ? *topology_ : *session_->topology(),
                  session_ ? session_->secrets() : secrets::Secrets(), up_.secrets,
                  providers::VariablesOf((topology_ ? *up_.topology : record_.source).providers)));
    return {};
  }

  Task<Result<void>> CheckSecretsStayHidden() {
    std::vector<fs::path> files;
    for (const wire::Bytes& file : *up_.secret_files) files.emplace_back(file.data);
    const auto check = [&] { return CheckSecretFiles(*topology_, files, broker_.home().root()); };
    BH_CO_TRY(co_await broker_.loop().Offload(check));
    co_return CheckBroker();
  }

  Task<Result<void>> PrepareTemplates(templates::Templates::Reservation& layers) {
    record_.source = std::move(*up_.topology);
    templates::PrepareRequest request{
        topology_, secrets_, record_.source.surroundings,
        std::bind_front(&ConnectionState::ReportProgress, call_.connection),
        AgentsThatFetchImages(*topology_, record_.source)};
    auto preparing = broker_.templates().Prepare(std::move(request), layers);
    BH_CO_ASSIGN(record_.prepared, co_await call_.WhileWanted(pending_, std::move(preparing)));
    co_return {};
  }

  sessions::SessionFolder Folder() const { return {broker_.home().sessions() / record_.folder}; }

  // Agents get their `files` as they are now, however much later they start. Runs off the loop.
  Result<void> CopyFiles(const sessions::SessionFolder& folder, const fs::path& home) {
    const auto had = topology_ ? std::exchange(record_.seeds, {}) : record_.seeds;
    for (size_t i = 0; topology_ && i < topology_->agents.size(); ++i) {
      const topologies::Agent& agent = topology_->agents[i];
      // An empty seed takes back the files that the agent has had.
      if (agent.files.empty() && !had.contains(agent.name)) continue;
      const auto seed = sandbox::SnapshotFiles(agent.files, folder.seeds(), home);
      if (!seed) return Fail(seed.error().code, "{}: {}", agent.name, seed.error().message);
      record_.seeds[agent.name] = seed->stamp;
    }
    std::error_code ignored;  // Save says what is wrong.
    if (!secrets_.empty()) fs::create_directories(folder.root, ignored);
    return secrets::Save(folder.secrets(), secrets_);
  }

  void TellOfKeptVolumes(const std::set<std::string>& before, const std::set<std::string>& after) {
    std::vector<std::string> kept;
    std::ranges::set_difference(after, before, std::back_inserter(kept));
    if (kept.empty()) return;
    answer_.changes.push_back(Format("kept {}, which no agent uses now; see: bulkhead volumes {}",
                                     topologies::ListSome(kept), session_->name()));
  }

  // Creates or reconfigures the session, and has it take messages.
  Result<void> OpenSession() {
    std::optional<std::set<std::string>> unused_before;
    if (!session_) {
      BH_ASSIGN(session_, broker_.AddSession(record_));
    } else if (topology_ || secrets_ != session_->secrets()) {
      if (!topology_) topology_ = session_->topology();
      TopologyDiff difference =
          CompareDefinitions({*session_->topology(), session_->record(), session_->secrets()},
                             {*topology_, record_, secrets_});
      answer_.changes = std::move(difference.changes);
      answer_.warnings = std::move(difference.warnings);
      unused_before = sessions::UnusedVolumes(*session_);
      BH_TRY(session_->ChangeSoon(
          core::Reconfigure{topology_, difference.restarted, Join(answer_.changes, "; ")}));
    }
    session_->Amend(record_, topology_ ? topology_ : session_->topology(), secrets_);
    if (unused_before) TellOfKeptVolumes(*unused_before, sessions::UnusedVolumes(*session_));
    const core::OpenSession open{up_.end_when_idle.value_or(false)};
    // Unless the session is held, StartAgents stores all this in one write with the start.
    BH_TRY(up_.hold.value_or(false) ? session_->Change(open) : session_->ChangeSoon(open));
    for (const core::BudgetInfo& budget : session_->view()->DescribeBudgets()) {
      if (budget.spent) answer_.warnings.push_back(*budget.spent);
    }
    return {};
  }

  OperatorCall& call_;
  Broker& broker_;
  Up& up_;
  Topology topology_;  // Null to resume.
  PendingStart& pending_;
  Session session_;  // Null until a new one is opened.
  sessions::SessionRecord record_;
  secrets::Secrets secrets_;
  Up::Answer answer_;
};

Result<Topology> ReadNewTopology(const TopologySource& source, Broker& broker) {
  BH_ASSIGN(Topology topology,
            sessions::ReadTopology(source, broker.config().limits, /*is_new=*/true));
  for (const topologies::Agent& agent : topology->agents) {
    BH_TRY(topologies::CheckFit(agent, broker.home().root()));
    BH_TRY(broker.sandboxes().Check(agent, source.providers.value_or(providers::Providers())));
    BH_TRY(egress::PlanFor(*topology, agent, agent.name));
  }
  return topology;
}

Result<std::string> ChooseName(const OperatorCall& call, const Up& up, const Topology& topology) {
  const Directory& directory = call.broker.directory();
  std::optional<std::string> name;
  if (up.name) name = NameIn(*up.name);
  for (const auto& [other, session] : directory.sessions()) {
    if (!name && !call.key.empty() && session->record().created_by == call.key) name = other;
  }
  if (name && !directory.Find(*name) && topology && !topologies::IsName(*name)) {
    return Fail(
        Code::kInvalid,
        "\"{}\" cannot name a session; start with a letter, and go on with letters, digits, "
        "_ and -",
        Excerpt(*name));
  }
  return name ? *name : directory.UnusedName(topology->name);
}

}  // namespace

Answering<Up> Handle(OperatorCall& call, Up& up) {
  Broker& broker = call.broker;
  Topology topology;
  if (up.topology) {
    BH_CO_ASSIGN(topology, ReadNewTopology(*up.topology, broker));
  } else if (!up.name) {
    co_return Error{Code::kInvalid, "give a topology, or the name of a session to resume"};
  }
  if (up.owner && !OpenProcess({up.owner->pid, up.owner->birth})) {
    co_return Fail(Code::kInvalid,
                   "the session cannot be tied to process {}, which has ended or is in another PID "
                   "namespace than the broker",
                   up.owner->pid);
  }
  BH_CO_ASSIGN(const std::string name, ChooseName(call, up, topology));
  const std::shared_ptr<PendingStart> pending = broker.pending_starts().Begin(name);
  const Directory::Claim claim = co_await broker.directory().ClaimName(name);
  SessionStart start(call, up, std::move(topology), *pending);
  co_return co_await start.Run(name);
}

// Starts a session that `up` has held. That call has given the warnings about its state.
Answering<StartHeld> Handle(OperatorCall& call, const StartHeld& /*start*/) {
  const Session& session = call.session;
  const bool is_new = call.client && session->record().created_by.starts_with(*call.client + '/');
  const std::shared_ptr<PendingStart> pending = call.broker.pending_starts().Begin(session->name());
  const Directory::Claim claim = co_await call.broker.directory().ClaimName(session->name());
  BH_CO_TRY(co_await StartAgents(call.broker, session, is_new, *pending));
  Up::Answer answer{session->Describe()};
  co_return co_await AddConflictsAndSync(call.broker, session, std::move(answer));
}

}  // namespace bulkhead::control
