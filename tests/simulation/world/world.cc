#include "tests/simulation/world/world.h"

#include <algorithm>
#include <list>

#include "base/format.h"
#include "broker/core/policy.h"
#include "protocol/wire/codec.h"
#include "tests/simulation/world/program.h"
#include "tests/storage/memory_store.h"
#include "topologies/reader.h"

namespace bulkhead::simulation {
namespace {

using core::LifeId;

constexpr int kFaultySteps = 1200;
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

Program::Role RoleOf(std::string_view agent) {
  if (agent == "worker") return {.next = "sink"};
  if (agent == "sink") return {.uses_board = true};
  return {.targets = {"jobs", "jobs", "worker", "worker.0", "news", "sink"}, .uses_board = true};
}

class World {
 public:
  World(uint64_t seed, Sabotage sabotage)
      : dice_(seed),
        sabotage_(sabotage),
        text_(PickTopology(dice_)),
        options_{.number = 1,
                 .name = "simulated",
                 .topology = std::make_shared<topologies::Topology>(
                     *topologies::Read({text_, "/t.yaml", "/"}, {})),
                 .limits = {.mailbox_messages = dice_.OneIn(2) ? 2 + dice_.Below(6) : 1000},
                 .idle_replica = std::chrono::seconds(3),
                 .checkpoint_changes = 1 + dice_.Below(400),
                 .front_size = dice_.Below(12),
                 .resumes = dice_.OneIn(2)},
        model_(*options_.topology) {}

  const std::string& text() const { return text_; }
  std::map<std::string, uint64_t>& counts() { return counts_; }

  void Run() {
    Load();
    Spawn(core::kOperatorLife, "operator");
    for (int step = 0; step < kFaultySteps; ++step) {
      if (dice_.OneIn(60)) Fault();
      Advance(false);
    }
    Drain();
    Audit();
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
         {static_cast<int32_t>(number)},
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
    for (const core::LifeOrder& order : effects.orders) {
      if (order.kind == core::LifeOrder::Kind::kKill) doomed_.insert(order.place.life);
      if (order.kind != core::LifeOrder::Kind::kStart) continue;
      lives_.insert(order.place.life);
      Spawn(order.place.life, order.place.instance);
    }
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

  // What it had sent is still read.
  void EndProcess(std::list<Process>::iterator process, bool tell) {
    model_.Releasing(process->program.name());
    while (!process->program.sent.empty()) Submit(*process);
    if (tell) {
      session_->Execute(core::CloseConnection{process->connection}, now_);
      session_->Execute(core::EndProcess{process->id}, now_);
    }
    processes_.erase(process);
  }

  void EndLife(LifeId life, core::LifeOutcome ending = {"was killed", std::nullopt, 9}) {
    const auto process = std::find_if(processes_.begin(), processes_.end(),
                                      [&](const Process& other) { return other.life == life; });
    // The shell tells of no closed connection of a life that the host is ending.
    const bool is_hosts = ending.interrupted || ending.shortage;
    if (process != processes_.end()) EndProcess(process, !is_hosts && dice_.OneIn(2));
    if (is_hosts) Commit();  // What its last calls did is not the host's doing.
    lives_.erase(life);
    doomed_.erase(life);
    const uint64_t cursor = session_->view().ReadEvents(std::nullopt, false)->cursor;
    session_->Execute(core::EndLife{life, std::move(ending)}, now_);
    Commit();
    if (is_hosts) RequireNoBlame(cursor);
  }

  // Since `cursor`, no message has lost an attempt or been given up.
  void RequireNoBlame(uint64_t cursor) {
    const core::EventPage page = *session_->view().ReadEvents(cursor, false);
    for (const wire::Body& event : page.events) {
      const std::string_view name = wire::Decode<core::EventHeader>(event.packed())->event;
      if (name != core::Returned::kEvent && name != "dead") continue;
      const std::string error = wire::Decode<core::Returned>(event.packed())->error;
      const bool is_blamed = name == "dead" ? error.starts_with("gave up")
                                            : error.find("was stopped") == std::string::npos;
      Require(!is_blamed, "a fault of the host's cost an attempt: " + error);
    }
  }

  // A new broker, which adopts the lives that its store knows and reaps the others.
  void Load() {
    if (sabotage_ != Sabotage::kReuseEpochs || options_.epoch == 0) ++options_.epoch;
    session_ = *core::Session::Load(store_, options_, now_);
    doomed_.clear();
    std::set<LifeId> known;
    for (const core::InstanceRef& place : session_->view().Lives()) known.insert(place.life);
    std::erase_if(lives_, [&](LifeId life) { return !known.contains(life); });
    processes_.remove_if([&](Process& process) {
      const bool reaped = process.life != core::kOperatorLife && !known.contains(process.life);
      if (reaped) model_.Releasing(process.program.name());
      return reaped;
    });
    for (Process& process : processes_) {
      process.connection = core::ConnectionId{++serial_};
      process.inbound.clear();
      process.program.Resend();
    }
    for (const LifeId life : known) {
      if (!lives_.contains(life)) session_->Execute(core::NoteVanished{life}, now_);
    }
    for (const ProcessId& absent : session_->view().AbsentProcesses()) {
      const bool lives = std::any_of(processes_.begin(), processes_.end(),
                                     [&](const Process& process) { return process.id == absent; });
      if (!lives || sabotage_ == Sabotage::kDropHoldsOfLiveClients)
        session_->Execute(core::EndProcess{absent}, now_);
    }
    Commit();
    for (const LifeId life : known) {
      if (!lives_.contains(life)) EndLife(life);
    }
    Resume();
  }

  void Resume() {
    session_->Execute(core::OpenSession{false}, now_);
    session_->Execute(core::StartSession{}, now_);
    Commit();
  }

  void LoseWrites() {
    Sync(dice_.Below(unsynced_.size() + 1));
    unsynced_.clear();
    store_.rows = disk_.rows;
    model_.WritesLost();
    for (Process& process : processes_) process.program.Doubt();
  }

  void Fault() {
    const std::array<std::string, 10> faults = {
        "life killed", "life killed", "client killed", "broker killed", "power lost",
        "sync failed", "down",        "logout",        "shortage",      "restart"};
    const std::string& fault = dice_.Pick(faults);
    ++counts_[fault];
    if (fault == "life killed" && !lives_.empty()) {
      EndLife(dice_.Pick(lives_));
    } else if (fault == "logout") {
      const bool is_whole = dice_.OneIn(2);
      for (const LifeId life : std::set(lives_)) {
        if (is_whole || dice_.OneIn(2))
          EndLife(life, {.how = "was signalled", .interrupted = true});
      }
    } else if (fault == "shortage" && !lives_.empty()) {
      EndLife(dice_.Pick(lives_), {.how = "lacked memory", .shortage = "memory"});
    } else if (fault == "restart") {
      const std::array<std::string, 3> agents = {"planner", "worker", "worker.0"};
      static_cast<void>(
          session_->Execute(control::Restart{dice_.Pick(agents), dice_.OneIn(2)}, now_));
      Commit();
    } else if (fault == "client killed") {
      const auto victim = std::next(processes_.begin(), dice_.Below(processes_.size()));
      Spawn(victim->life, victim->instance);
      EndProcess(victim, sabotage_ != Sabotage::kKeepHoldsOfDeadClients);
      Commit();
    } else if (fault == "broker killed") {
      Sync(unsynced_.size());  // Opening the store syncs it.
      Load();
    } else if (fault == "power lost") {
      LoseWrites();
      for (Process& process : processes_) model_.Releasing(process.program.name());
      processes_.clear();
      lives_.clear();
      Spawn(core::kOperatorLife, "operator");
      Load();
    } else if (fault == "sync failed" &&
               options_.topology->durability == topologies::Durability::kDisk) {
      LoseWrites();
      Load();
    } else if (fault == "down") {
      session_->Execute(core::StopSession{"down", std::nullopt}, now_);
      Commit();
    }
  }

  void Pass(Duration time) {
    now_ += time;
    if (session_->NextDeadline().value_or(Instant::max()) > now_) return;
    session_->Execute(core::Tick{}, now_);
    Commit();
  }

  void Advance(bool draining) {
    Process& process = dice_.Pick(processes_);
    const size_t choice = dice_.Below(20);
    if (choice < 6) {
      process.program.Act(draining);
    } else if (choice < 11) {
      while (!process.program.sent.empty() && !dice_.OneIn(4)) Submit(process);
      Commit();
    } else if (choice < 16) {
      while (Deliver(process) && !dice_.OneIn(4)) continue;
    } else if (choice < 18) {
      Sync(unsynced_.size());
    } else if (choice < 19) {
      Pass(Duration(dice_.Below(400)));
    } else if (!doomed_.empty()) {
      EndLife(dice_.Pick(doomed_));
    } else if (session_->view().state() == core::SessionState::kStopped) {
      Resume();
    }
  }

  // Why it has not drained.
  std::optional<std::string> Backlog() const {
    const core::SessionInfo info = session_->view().Describe();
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
    return std::nullopt;
  }

  void Drain() {
    for (int round = 0; Backlog(); ++round) {
      Require(round < kMostDrainRounds, "it did not drain: " + *Backlog());
      // A queue keeps its mail when its readers have exited for good, until they are started anew.
      if (round % 100 == 99 && HasExitedAgent()) {
        session_->Execute(core::StopSession{"down", std::nullopt}, now_);
        Commit();
      }
      for (int step = 0; step < 20; ++step) Advance(true);
    }
  }

  bool HasExitedAgent() const {
    const std::vector<core::AgentInfo> agents = session_->view().Describe().agents;
    return std::any_of(agents.begin(), agents.end(),
                       [](const auto& agent) { return agent.state == core::AgentState::kExited; });
  }

  void Audit() {
    std::vector<wire::Body> journal;
    for (core::EventPage page{.more = true}; page.more;) {
      page = *session_->view().ReadEvents(page.cursor, false);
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
  std::set<LifeId> lives_;
  std::set<LifeId> doomed_;  // Ordered killed, and not yet dead.
  std::map<std::string, uint64_t> counts_;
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
