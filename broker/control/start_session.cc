#include "broker/control/start_session.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "broker/control/file_conflicts.h"
#include "broker/control/secret_files.h"
#include "broker/control/starting_lives.h"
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

// Starts the agents, and answers once they have started or failed to. A session that `is_new` has
// nothing to lose, and goes if a sandbox cannot be made.
// There is no `answer` so far for a session that was held, whose `up` has given its warnings.
void StartAgents(Broker& broker, const Session& session, Directory::SharedClaim claim, bool is_new,
                 const PendingStart& preparation, std::optional<Up::Answer> answer,
                 const Responder& respond) {
  // An agent that printed nothing has no log once the broker has restarted, but it has a volume.
  const auto has_lived = [](const AgentInfo& agent) { return agent.lives > 0; };
  const bool never_ran = is_new && session->lives().logs().empty() &&
                         std::ranges::none_of(session->Describe().agents, has_lived);
  session->lives().TakeSandboxFailure();
  (void)session->Change(core::StartSession{});
  const auto starting = std::make_shared<StartingLives>(*session);
  session->Until([=, &broker, claim = std::move(claim), answer = std::move(answer)] {
    if (session->view() == nullptr) {
      respond(session->failure());
      return true;
    }
    if (preparation->called_off) {
      respond(*preparation->called_off);
      return true;
    }
    if (!starting->HaveStarted(*session)) return false;
    const std::optional<Error> failure = session->lives().TakeSandboxFailure();
    if (!failure) {
      Up::Answer full = answer ? WithState(*answer, *session) : Up::Answer{session->Describe()};
      ReportFileConflicts(broker, *session, [claim, respond, full](const auto& conflicts) mutable {
        full.warnings.insert(full.warnings.end(), conflicts.begin(), conflicts.end());
        respond.AfterSync(full);
      });
    } else if (never_ran) {
      broker.directory().Remove(
          session, [claim, respond, failure](const auto& /*done*/) { respond(*failure); });
    } else {
      respond(*failure);
    }
    return true;
  });
}

// Those whose every kind of sandbox takes a registry's image by its name.
std::set<std::string> AgentsThatFetchImages(const topologies::Topology& topology,
                                            const TopologySource& source) {
  const auto takes_images = [&](const topologies::ProviderChoice& choice) {
    const Result<const providers::Provider*> provider = sessions::ProviderOf(source, choice);
    return provider && (*provider)->takes_images;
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

// One `up`, from when it has the session's name until it is answered. Its members are its steps, in
// order.
class SessionStart : public std::enable_shared_from_this<SessionStart> {
 public:
  SessionStart(Broker& broker, Up up, Topology topology, std::string caller, Responder respond,
               std::shared_ptr<PendingWork> errands, const std::string& name)
      : broker_(broker),
        up_(std::move(up)),
        topology_(std::move(topology)),
        caller_(std::move(caller)),
        respond_(std::move(respond)),
        errands_(std::move(errands)),
        preparation_(broker.preparations().Begin(name)) {}

  void Begin(const std::string& name, Directory::SharedClaim claim) {
    claim_ = std::move(claim);
    if (const Result<void> found = FindSession(name); !found) return respond_(found.error());
    if (!topology_) return StoreFiles();
    up_.secret_files ? CheckExposure() : Prepare();
  }

 private:
  void CheckExposure() {
    std::vector<std::filesystem::path> files;
    for (const wire::Bytes& file : *up_.secret_files) files.emplace_back(file.data);
    const auto checked = std::make_shared<Result<void>>();
    broker_.loop().Offload(
        [checked, files, topology = topology_, home = broker_.home().root()] {
          *checked = CheckSecretFiles(*topology, files, home);
        },
        [this, checked, self = shared_from_this()] {
          if (*checked) *checked = CheckBroker();
          *checked ? Prepare() : respond_(checked->error());
        });
  }

  void Prepare() {
    record_.source = std::move(*up_.topology);
    const uint64_t errand = errands_->Begin([self = shared_from_this()] { self->work_.reset(); });
    preparation_->cancel = [weak = weak_from_this(), errand](const Error& why) {
      const auto self = weak.lock();
      if (!self) return;
      self->work_.reset();
      self->errands_->Finish(errand);
      self->respond_(why);
    };
    work_ = broker_.templates().Prepare({topology_, secrets_, record_.source.surroundings,
                                         [this](const std::string& line) { errands_->Say(line); },
                                         AgentsThatFetchImages(*topology_, record_.source)},
                                        [this, errand](Result<templates::PreparedAgents> prepared) {
                                          const auto self = shared_from_this();
                                          errands_->Finish(errand);
                                          preparation_->cancel = nullptr;
                                          if (!prepared) return respond_(prepared.error());
                                          record_.prepared = std::move(*prepared);
                                          StoreFiles();
                                        });
  }

  Result<void> CheckBroker() const {
    if (preparation_->called_off) return *preparation_->called_off;
    if (broker_.is_shutting_down()) return Error{Code::kUnavailable, "the broker is shutting down"};
    if (!respond_.is_wanted()) return Error{Code::kCancelled, "nobody waits for it"};
    if (const auto& failure = broker_.store().failure()) return *failure;
    if (session_ && session_->view() == nullptr) return session_->failure();
    return {};
  }

  Result<void> FindSession(const std::string& name) {
    const bool by_id = IsId(up_.name.value_or(""));
    const Result<Session> existing = broker_.directory().Find(by_id ? *up_.name : name);
    if (existing) session_ = *existing;
    BH_TRY(CheckBroker());
    if (!existing && (by_id || !topology_)) return existing.error();
    answer_.created = !session_ || (!caller_.empty() && session_->record().created_by == caller_);
    if (!answer_.created && up_.only_new.value_or(false)) {
      return Fail(Code::kConflict,
                  "there is a session {0} already; choose another name, resume it with "
                  "`bulkhead up --name {0}`, or `bulkhead rm {0}`",
                  name);
    }
    record_ = session_ ? session_->record() : broker_.directory().NewRecord(name);
    if (!session_) {
      record_.created_by = caller_;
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

  sessions::SessionFolder Folder() const { return {broker_.home().sessions() / record_.folder}; }

  // Agents get their `files` as they are now, however much later they start. Runs off the loop.
  Result<void> CopyFiles(const sessions::SessionFolder& folder, const std::filesystem::path& home) {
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
    if (!secrets_.empty()) std::filesystem::create_directories(folder.root, ignored);
    return secrets::Save(folder.secrets(), secrets_);
  }

  void StoreFiles() {
    const auto copied = std::make_shared<Result<void>>();
    broker_.loop().Offload([this, copied, folder = Folder(),
                            home = broker_.home().root()] { *copied = CopyFiles(folder, home); },
                           [this, copied, self = shared_from_this()] {
                             *copied ? AwaitStop() : GiveUp(copied->error());
                           });
  }

  void GiveUp(const Error& why) {
    if (session_) return respond_(why);
    broker_.loop().Offload([folder = Folder()] { (void)sandbox::RemoveTree(folder.root); },
                           [self = shared_from_this(), why] { self->respond_(why); });
  }

  void AwaitStop() {
    if (!session_) return Apply();
    session_->Until([this, self = shared_from_this()] {
      const core::SessionView* core = session_->view();
      if (core != nullptr && core->state() == SessionState::kStopping) return false;
      Apply();
      return true;
    });
  }

  void TellOfKeptVolumes(const std::set<std::string>& before, const std::set<std::string>& after) {
    std::vector<std::string> kept;
    std::ranges::set_difference(after, before, std::back_inserter(kept));
    if (kept.empty()) return;
    answer_.changes.push_back(Format("kept {}, which no agent uses now; see: bulkhead volumes {}",
                                     topologies::ListSome(kept), session_->name()));
  }

  void Apply() {
    if (const Result<void> usable = CheckBroker(); !usable) return GiveUp(usable.error());
    std::optional<std::set<std::string>> unused_before;
    if (!session_) {
      session_ = broker_.directory().Add(record_);
      broker_.ties().Adopt(session_);
      if (session_->view() == nullptr) return respond_(session_->failure());
    } else if (topology_ || secrets_ != session_->secrets()) {
      if (!topology_) topology_ = session_->topology();
      Difference difference =
          Compare({*session_->topology(), session_->record(), session_->secrets()},
                  {*topology_, record_, secrets_});
      answer_.changes = std::move(difference.changes);
      answer_.warnings = std::move(difference.warnings);
      unused_before = sessions::UnusedVolumes(*session_);
      (void)session_->ChangeSoon(
          core::Reconfigure{topology_, difference.restarted, Join(answer_.changes, "; ")});
    }
    session_->Amend(record_, topology_ ? topology_ : session_->topology(), secrets_);
    if (unused_before) TellOfKeptVolumes(*unused_before, sessions::UnusedVolumes(*session_));
    const core::OpenSession open{up_.end_when_idle.value_or(false)};
    const Result<void> opened =
        up_.hold.value_or(false) ? session_->Change(open) : session_->ChangeSoon(open);
    if (!opened) return respond_(opened.error());
    for (const core::BudgetInfo& budget : session_->view()->DescribeBudgets()) {
      if (budget.spent) answer_.warnings.push_back(*budget.spent);
    }
    if (!up_.hold.value_or(false)) {
      return StartAgents(broker_, session_, claim_, answer_.created, preparation_, answer_,
                         respond_);
    }

    errands_->Begin([held = std::weak_ptr(session_)] {
      const Session session = held.lock();
      if (session && session->view() != nullptr && session->view()->is_held()) {
        session->Stop("the command that was starting it ended");
      }
    });
    respond_.AfterSync(WithState(answer_, *session_));
  }

  Broker& broker_;
  Up up_;
  Topology topology_;  // Null to resume.
  std::string caller_;
  Responder respond_;
  std::shared_ptr<PendingWork> errands_;
  PendingStart preparation_;
  Directory::SharedClaim claim_;
  Session session_;
  sessions::SessionRecord record_;
  secrets::Secrets secrets_;
  std::unique_ptr<templates::Work>
      work_;  // Keeps what it made in the cache until the session does.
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

}  // namespace

Result<void> BringUp(Broker& broker, Up up, std::string caller, const Responder& respond,
                     std::shared_ptr<PendingWork> errands) {
  Topology topology;
  if (up.topology) {
    BH_ASSIGN(topology, ReadNewTopology(*up.topology, broker));
  } else if (!up.name) {
    return Error{Code::kInvalid, "give a topology, or the name of a session to resume"};
  }
  if (up.owner && !OpenProcess({up.owner->pid, up.owner->birth})) {
    return Fail(Code::kInvalid,
                "the session cannot be tied to process {}, which has ended or is in another PID "
                "namespace than the broker",
                up.owner->pid);
  }
  Directory& directory = broker.directory();
  std::optional<std::string> name;
  if (up.name) name = NameIn(*up.name);
  for (const auto& [other, session] : directory.sessions()) {
    if (!name && !caller.empty() && session->record().created_by == caller) name = other;
  }
  if (name && !directory.Find(*name) && topology && !topologies::IsName(*name)) {
    return Fail(
        Code::kInvalid,
        "\"{}\" cannot name a session; start with a letter, and go on with letters, digits, "
        "_ and -",
        Excerpt(*name));
  }
  if (!name) name = directory.UnusedName(topology->name);
  const auto bringing =
      std::make_shared<SessionStart>(broker, std::move(up), std::move(topology), std::move(caller),
                                     respond, std::move(errands), *name);
  directory.WithClaim(*name, [bringing, name = *name](Directory::SharedClaim claim) {
    bringing->Begin(name, std::move(claim));
  });
  return {};
}

void StartHeld(Broker& broker, const Session& session, const std::optional<std::string>& client,
               const Responder& respond) {
  const bool is_new = client && session->record().created_by.starts_with(*client + '/');
  Directory& directory = broker.directory();
  const PendingStart preparation = broker.preparations().Begin(session->name());
  directory.WithClaim(session->name(), [&broker, session, is_new, preparation,
                                        respond](Directory::SharedClaim claim) {
    StartAgents(broker, session, std::move(claim), is_new, preparation, std::nullopt, respond);
  });
}

}  // namespace bulkhead::control
