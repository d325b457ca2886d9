#include "tests/simulation/world/world.h"

#include <algorithm>
#include <array>
#include <functional>
#include <list>

#include "base/format.h"
#include "broker/core/policy.h"
#include "protocol/wire/codec.h"
#include "tests/simulation/world/host.h"
#include "tests/simulation/world/program.h"
#include "tests/storage/memory_store.h"
#include "topologies/reader.h"

namespace bulkhead::simulation {
namespace {

using core::LifeId;

constexpr int kFaultySteps = 1500;
constexpr int kMostDrainRounds = 3000;

std::string PickTopology(Dice& dice) {
  const std::array workers = {"replicas: 1", "replicas: 3", "replicas: 0..3", "replicas: 1..2",
                              "replicas: 2, fresh: true"};
  const std::array restarts = {"always", "always", "always", "never"};
  const std::array queues = {"attempts: 2", "attempts: 5, backoff: 0s", "lease: 2s"};
  const char* const durability = dice.OneIn(3) ? "process" : "disk";
  const char* const worker = dice.Pick(workers);
  const char* const restart = dice.Pick(restarts);
  return Format(
      "{{durability: {}, defaults: {{restart: always}}, agents: {{planner: {{}}, sink: {{}},"
      " worker: {{{}, restart: {}}}}}, queues: {{jobs: {{{}}}}}, topics: [news], boards: [plan],"
      " links: [planner -> jobs -> worker -> sink, planner -> worker, planner -> news -> worker,"
      " news -> sink, planner -> sink, planner -> plan, sink -> plan]}}",
      durability, worker, restart, dice.Pick(queues));
}

// The worker may ask for a box in the cloud, with or without one on this host to fall back to.
std::shared_ptr<const topologies::Topology> ReadAndPlace(const std::string& text, Dice& dice) {
  auto topology =
      std::make_shared<topologies::Topology>(*topologies::Read({text, "/t.yaml", "/"}, {}));
  for (topologies::Agent& agent : topology->agents) {
    if (dice.OneIn(2)) agent.idle = std::chrono::minutes(1);
    if (agent.name != "worker" || dice.OneIn(2)) continue;
    agent.providers.push_back({.kind = kCloud});
    if (dice.OneIn(3)) agent.sandbox = topologies::SandboxKind::kProvider;
  }
  return topology;
}

Program::Role RoleOf(std::string_view agent) {
  if (agent == "worker") return {.next = "sink"};
  if (agent == "sink") return {.uses_board = true};
  return {.targets = {"jobs", "jobs", "worker", "worker.0", "news", "sink"}, .uses_board = true};
}

class World final : SimulatedHost::Tenant {
 public:
  World(uint64_t seed, Sabotage sabotage)
      : dice_(seed),
        sabotage_(sabotage),
        text_(PickTopology(dice_)),
        options_{.number = 1,
                 .name = "simulated",
                 .topology = ReadAndPlace(text_, dice_),
                 .limits = {.mailbox_messages = dice_.OneIn(2) ? 2 + dice_.Below(6) : 1000},
                 .idle_replica = std::chrono::seconds(3),
                 .checkpoint_changes = 1 + dice_.Below(400),
                 .front_size = dice_.Below(12),
                 .resumes = dice_.OneIn(2)},
        model_(*options_.topology),
        host_(*this, *options_.topology, dice_, sabotage, counts_) {}

  const std::string& text() const { return text_; }
  std::map<std::string, uint64_t>& counts() { return counts_; }

  void Run() {
    Load(/*is_new_broker=*/true);
    Spawn(core::kOperatorLife, "operator");
    for (int step = 0; step < kFaultySteps; ++step) {
      if (dice_.OneIn(40)) Fault();
      Advance(false);
    }
    Drain();
    Audit();
    ShutDown();
  }

 private:
  struct Frame {
    std::string bytes;
    uint64_t needs = 0;  // How many batches must be on disk before it may leave.
  };
  struct Process {
    Program program;
    LifeId life;
    std::string instance;
    ProcessId id;
    core::ConnectionId connection;
    std::deque<Frame> inbound;
  };

  void Spawn(LifeId life, const std::string& instance) {
    const uint64_t number = ++serial_;
    processes_.push_back(
        {Program(Format("c{}", number), RoleOf(core::AgentOf(instance)), model_, dice_),
         life,
         instance,
         {static_cast<int32_t>(number), static_cast<uint64_t>(life)},
         core::ConnectionId{number}});
  }

  void Commit() {
    core::Effects effects = *session_->TakeEffects();
    if (!effects.batch.changes.empty()) {
      store_.Write(effects.batch);
      unsynced_.push_back(std::move(effects.batch));
    }
    for (core::Outgoing& out : effects.outgoing) {
      const bool waits = out.after_sync && sabotage_ != Sabotage::kAnswerBeforeSync;
      for (Process& process : processes_) {
        if (process.connection != out.connection) continue;
        process.inbound.push_back({std::move(out.frame), waits ? synced_ + unsynced_.size() : 0});
      }
    }
    if (!effects.orders.empty()) host_.Apply(core::OrdersStored{std::move(effects.orders)});
  }

  template <class Command>
  void Change(const Command& command) {
    (void)session_->Execute(command, now_);
    Commit();
  }

  void Sync(size_t batches) {
    for (; batches > 0; --batches, ++synced_, unsynced_.pop_front()) disk_.Write(unsynced_.front());
    if (unsynced_.empty()) model_.Synced();
  }

  void Submit(Process& process) {
    core::Incoming call = std::move(process.program.sent.front());
    process.program.sent.pop_front();
    call.connection = process.connection;
    call.life = process.life;
    call.process = process.id;
    const std::string renamed = Format("{}-{}", process.program.name(), options_.epoch);
    if (sabotage_ == Sabotage::kResendUnderANewName) call.client = renamed;
    session_->Apply(std::move(call), now_);
  }

  bool Deliver(Process& process) {
    if (process.inbound.empty() || process.inbound.front().needs > synced_) return false;
    const std::string frame = std::move(process.inbound.front().bytes);
    process.inbound.pop_front();
    if (!frame.empty()) process.program.Hear(frame);
    return true;
  }

  // What it had sent is still read, unless the store is closed.
  void EndProcess(std::list<Process>::iterator process, bool tell) {
    model_.Releasing(process->program.name());
    while (session_ && !process->program.sent.empty()) Submit(*process);
    if (session_ && tell) {
      session_->Execute(core::CloseConnection{process->connection}, now_);
      session_->Execute(core::EndProcess{process->id}, now_);
    }
    processes_.erase(process);
    if (session_) Commit();
  }

  const core::SessionView* view() const override { return session_ ? &session_->view() : nullptr; }

  void StartAgent(const core::InstanceRef& place) override {
    if (!session_ || view()->IsLiving(place.life)) Spawn(place.life, place.instance);
    if (!session_) return;
    // If the store lost the life's ending, its new box is asked about the processes of the old one.
    for (const ProcessId& absent : view()->AbsentProcesses()) {
      if (LifeId{absent.birth} == place.life) Change(core::EndProcess{absent});
    }
  }

  // The shell tells of no closed connection of a life that the host is ending.
  void EndAgent(LifeId life, bool is_hosts_fault) override {
    const auto process = std::ranges::find(processes_, life, &Process::life);
    if (process != processes_.end()) EndProcess(process, !is_hosts_fault && dice_.OneIn(2));
  }

  void ChangeAll(const std::vector<core::LifeEffects::ForSession>& commands) override {
    if (!session_) return;
    CommitWithoutBlame([&] {
      for (const auto& command : commands) {
        std::visit([&](const auto& fields) { session_->Execute(fields, now_); }, command);
      }
    });
  }

  // No message may lose an attempt for a life that the host has ended.
  void CommitWithoutBlame(const std::function<void()>& change) {
    const std::vector<std::string> victims = host_.Victims();
    const uint64_t cursor = view()->ReadEvents(std::nullopt, false)->cursor;
    change();
    Commit();
    if (victims.empty()) return;
    const core::EventPage page = *view()->ReadEvents(cursor, false);
    for (const wire::Body& event : page.events) {
      const std::string_view name = wire::Decode<core::EventHeader>(event.packed())->event;
      if (name != core::Returned::kEvent && name != "dead") continue;
      const std::string error = wire::Decode<core::Returned>(event.packed())->error;
      const auto is_named = [&](const std::string& victim) {
        return error.find(victim + " ") != std::string::npos;
      };
      if (std::ranges::none_of(victims, is_named)) continue;
      const bool is_blamed = name == "dead" ? error.starts_with("gave up")
                                            : error.find("was stopped") == std::string::npos;
      Require(!is_blamed, "a fault of the host's cost an attempt: " + error);
      ++counts_["attempt spared"];
    }
  }

  // Loads the session, for a new broker or after the store has opened again.
  void Load(bool is_new_broker, bool has_unstored_stop = false) {
    if (sabotage_ != Sabotage::kReuseEpochs || options_.epoch == 0) ++options_.epoch;
    if (is_new_broker) host_.EndBroker();
    session_ = *core::Session::Load(store_, options_, now_);
    if (has_unstored_stop) session_->Execute(core::StopSession{"down"}, now_);
    // The programs of a life that the store has lost get nothing but errors until they are killed.
    processes_.remove_if([&](Process& process) {
      const bool is_lost = process.life != core::kOperatorLife && !view()->IsLiving(process.life);
      if (is_lost) model_.Releasing(process.program.name());
      return is_lost;
    });
    for (Process& process : processes_) {
      process.connection = core::ConnectionId{++serial_};
      process.inbound.clear();
      process.program.Resend();
    }
    host_.Load(options_.epoch, is_new_broker);
    CommitWithoutBlame([&] {
      for (const ProcessId& absent : view()->AbsentProcesses()) {
        const bool lives = std::ranges::count(processes_, absent, &Process::id) > 0;
        if (lives ? sabotage_ == Sabotage::kDropHoldsOfLiveClients
                  : !host_.IsDeadElsewhere(LifeId{absent.birth})) {
          session_->Execute(core::EndProcess{absent}, now_);
        }
      }
    });
    Resume();
  }

  void Resume() {
    session_->Execute(core::OpenSession{}, now_);
    Change(core::StartSession{});
  }

  // Boxes go on meanwhile, and the operator may stop the session.
  void CloseStoreForAWhile() {
    session_.reset();
    const bool stops = dice_.OneIn(4);
    if (stops) host_.Apply(core::KillAllLives{});
    if (dice_.OneIn(3)) host_.Crash();
    for (size_t steps = dice_.Below(10); steps > 0; --steps) host_.Step(/*faults=*/true);
    Load(/*is_new_broker=*/false, stops);
  }

  void LoseWrites() {
    Sync(dice_.Below(unsynced_.size() + 1));
    unsynced_.clear();
    store_.rows = disk_.rows;
    model_.WritesLost();
    for (Process& process : processes_) process.program.Doubt();
  }

  void KillClient() {
    const auto victim = std::next(processes_.begin(), dice_.Below(processes_.size()));
    Spawn(victim->life, victim->instance);
    EndProcess(victim, sabotage_ != Sabotage::kKeepHoldsOfDeadClients);
  }

  void KillBroker() {
    if (dice_.OneIn(3)) host_.Visit(*view()->PlaceOfInstance("worker"));
    session_.reset();
    Sync(unsynced_.size());  // Opening the store syncs it.
    if (dice_.OneIn(4)) host_.Vanish();
    if (dice_.OneIn(8)) host_.LogOut(dice_.OneIn(2));
    Load(/*is_new_broker=*/true);
  }

  void LosePower() {
    session_.reset();
    LoseWrites();
    host_.LosePower();
    while (!processes_.empty()) EndProcess(processes_.begin(), /*tell=*/false);
    Spawn(core::kOperatorLife, "operator");
    Load(/*is_new_broker=*/true);
  }

  void FailSync() {
    // The writes that are lost may be a life's stop, its ending and its successor's start.
    if (dice_.OneIn(2)) Change(control::RestartAgent{"worker"});
    for (size_t steps = dice_.Below(10); steps > 0; --steps) host_.Step(/*faults=*/true);
    // Under `process`, a failed sync may lose what clients were told is safe.
    const bool is_durable = options_.topology->durability == topologies::Durability::kDisk;
    is_durable ? LoseWrites() : Sync(unsynced_.size());
    CloseStoreForAWhile();
  }

  void Fault() {
    const std::array<std::string, 3> agents = {"planner", "worker", "worker.0"};
    const std::string& agent = dice_.Pick(agents);
    const std::vector<std::pair<std::string, std::function<void()>>> faults = {
        {"life killed", [&] { host_.Crash(); }},
        {"life killed", [&] { host_.Vanish(); }},
        {"client killed", [&] { KillClient(); }},
        {"broker killed", [&] { KillBroker(); }},
        {"power lost", [&] { LosePower(); }},
        {"sync failed", [&] { FailSync(); }},
        {"down", [&] { Change(core::StopSession{"down"}); }},
        {"logout", [&] { host_.LogOut(dice_.OneIn(2)); }},
        {"shortage", [&] { host_.RunShort(); }},
        {"restart",
         [&] {
           Change(control::RestartAgent{agent, dice_.OneIn(2)});
         }},
        {"cloud toggled", [&] { host_.ToggleCloud(); }},
        {"visitor", [&] { host_.Visit(*view()->PlaceOfInstance("worker")); }},
        {"visitor", [&] { host_.Visit(*view()->PlaceOfInstance("planner")); }},
        {"snapshot", [&] { host_.TakeSnapshot(); }},
        {"idle", [&] { host_.Idle(); }},
        {"pause", [&] { Change(control::Pause{agent}); }},
        {"resume", [&] { Change(control::Resume{}); }}};
    const auto& [name, cause] = dice_.Pick(faults);
    ++counts_[name];
    cause();
  }

  void Pass(Duration time) {
    now_ += time;
    if (session_->NextDeadline().value_or(Instant::max()) > now_) return;
    Change(core::Tick{});
  }

  void Advance(bool draining) {
    Process& process = dice_.Pick(processes_);
    const size_t choice = dice_.Below(25);
    const bool runs = !host_.IsFrozen(process.life);
    if (choice < 6) {
      if (runs) process.program.Act(draining);
    } else if (choice < 11) {
      while (!process.program.sent.empty() && !dice_.OneIn(4)) Submit(process);
      Commit();
    } else if (choice < 16) {
      while (runs && Deliver(process) && !dice_.OneIn(4)) continue;
    } else if (choice < 18) {
      Sync(unsynced_.size());
    } else if (choice < 19) {
      Pass(Duration(dice_.Below(400)));
    } else if (choice < 24) {
      host_.Step(/*faults=*/!draining);
    } else if (view()->state() == core::SessionState::kStopped) {
      Resume();
    }
  }

  // Why it has not drained.
  std::optional<std::string> Backlog() const {
    const core::SessionInfo info = view()->Describe();
    if (info.state != core::SessionState::kRunning) return "the session does not run";
    for (const Process& process : processes_) {
      if (process.program.IsBusy()) return process.instance + " still waits";
    }
    for (const core::AgentInfo& agent : info.agents) {
      if (agent.mail + agent.held > 0) return agent.name + " has mail";
    }
    for (const core::MailboxInfo& mailbox : info.mailboxes) {
      if (mailbox.mail + mailbox.held > 0) return mailbox.name + " has mail";
    }
    return host_.Unfinished();
  }

  void Drain() {
    for (int round = 0; Backlog(); ++round) {
      Require(round < kMostDrainRounds, "it did not drain: " + *Backlog());
      // A queue keeps its mail when its readers have exited for good, until they are started anew.
      if (round % 100 == 99 && HasExitedAgent()) Change(core::StopSession{"down"});
      // These programs do not go quiet before they are frozen, as real ones do.
      if (round % 20 == 0) host_.WakeAll();
      if (round % 20 == 0) Change(control::Resume{});
      for (int step = 0; step < 20; ++step) Advance(true);
    }
  }

  // A stop leaves no box, and the next broker clears away every volume that nothing needs.
  void ShutDown() {
    Change(core::StopSession{"down"});
    for (int step = 0; !host_.IsAtRest(); ++step) {
      Require(step < kMostDrainRounds, "the boxes did not come to rest");
      host_.Step(/*faults=*/false);
    }
    host_.EndBroker();
    host_.Load(++options_.epoch, /*is_new_broker=*/true);
    host_.RequireNoLeak();
  }

  bool HasExitedAgent() const {
    const std::vector<core::AgentInfo> agents = view()->Describe().agents;
    return std::any_of(agents.begin(), agents.end(),
                       [](const auto& agent) { return agent.state == core::AgentState::kExited; });
  }

  void Audit() {
    std::vector<wire::Body> journal;
    for (core::EventPage page{.more = true}; page.more;) {
      page = *view()->ReadEvents(page.cursor, false);
      journal.insert(journal.end(), page.events.begin(), page.events.end());
    }
    for (const wire::Body& event : journal) {
      ++counts_[std::string(wire::Decode<core::EventHeader>(event.packed())->event)];
    }
    model_.Audit(journal);
  }

  Dice dice_;
  Sabotage sabotage_;
  std::string text_;
  core::Session::Options options_;
  Model model_;
  storage::MemoryStore store_;
  storage::MemoryStore disk_;  // What has been synced.
  std::deque<storage::Batch> unsynced_;
  uint64_t synced_ = 0;
  std::unique_ptr<core::Session> session_;
  Instant now_{std::chrono::hours(1)};
  uint64_t serial_ = 0;
  std::list<Process> processes_;
  std::map<std::string, uint64_t> counts_;
  SimulatedHost host_;
};

}  // namespace

Run Simulate(uint64_t seed, Sabotage sabotage) {
  World world(seed, sabotage);
  Run run;
  try {
    world.Run();
  } catch (const Violation& violation) {
    run.violation = Format("seed {}: {}\n{}", seed, violation.what, world.text());
  }
  run.counts = std::move(world.counts());
  return run;
}

}  // namespace bulkhead::simulation
