#include "tests/simulation/world/knots.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"
#include "broker/core/session.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/dispatch.h"
#include "protocol/wire/envelope.h"
#include "tests/simulation/world/dice.h"
#include "tests/simulation/world/model.h"
#include "tests/storage/memory_store.h"
#include "topologies/reader.h"

namespace bulkhead::simulation {
namespace {

// Each client makes one call at a time.
struct Party {
  enum class Kind { kSerial, kConcurrent, kBystander };

  std::string name;
  core::LifeId life{};
  std::string agent;
  Kind kind = Kind::kSerial;
  core::ConnectionId connection{};
  std::map<uint64_t, core::Incoming> pending;
  std::optional<uint64_t> awaited;
  std::optional<wire::Message> job;
  size_t moves = 0;  // That are left for the job.
  std::vector<std::string> locks;
  std::vector<MessageId> detached;
};

class Knots {
 public:
  Knots(uint64_t seed, Pretence pretence)
      : dice_(seed),
        pretence_(pretence),
        has_concurrent_(pretence == Pretence::kNone && dice_.OneIn(4)),
        is_plain_(dice_.OneIn(3)) {
    const std::array replicas = {"", "", "replicas: 2", "replicas: 0..2"};
    const char* const of_b = dice_.Pick(replicas);
    const char* const of_c = dice_.Pick(replicas);
    text_ = Format(
        "{{defaults: {{restart: always}}, agents: {{a: {{}}, b: {{{}}}, c: {{{}}}}}, queues: [q],"
        " boards: [k], links: [a <-> b, b <-> c, a -> c, {{from: c, to: a, approve: {}}},"
        " a -> q, b -> q, c -> q, q -> b, q -> c, a -> k, b -> k, c -> k]}}",
        of_b, of_c, !is_plain_ && dice_.OneIn(3));
    options_ = {.number = 1,
                .name = "knots",
                .topology = std::make_shared<topologies::Topology>(
                    *topologies::Read({text_, "/t.yaml", "/"}, {})),
                .idle_replica = std::chrono::seconds(3),
                .front_size = dice_.Below(6)};
  }

  const std::string& text() const { return text_; }
  std::map<std::string, uint64_t>& counts() { return counts_; }

  void Run() {
    constexpr int kSteps = 300;
    Load();
    session_->Execute(core::OpenSession{false}, now_);
    session_->Execute(core::StartSession{}, now_);
    Commit();
    Enlist(core::kOperatorLife, "operator", Party::Kind::kBystander);
    for (int step = 0; step < kSteps; ++step) {
      if (!is_plain_ && dice_.OneIn(15)) Disturb();
      Act(dice_.Below(parties_.size()));
    }
    // With nothing but asks, waits and locks, a deadlock must be found with no time passing.
    Finish(/*lets_time_pass=*/!is_plain_);
    if (has_concurrent_) return;
    Require(
        std::ranges::none_of(parties_, [](const Party& party) { return party.job.has_value(); }),
        "a deadlock was missed: " + Join(session_->view().Describe().warnings, "; "));
  }

 private:
  void Enlist(core::LifeId life, const std::string& agent, Party::Kind kind) {
    ++serial_;
    parties_.push_back({Format("p{}", serial_),
                        life,
                        agent,
                        kind,
                        core::ConnectionId{serial_},
                        {},
                        {},
                        {},
                        kBystanderMoves});
  }

  void StartLife(const core::InstanceRef& place) {
    const std::string agent = place.instance.substr(0, 1);
    const bool is_concurrent = has_concurrent_ && agent == "a";
    Enlist(place.life, agent, is_concurrent ? Party::Kind::kConcurrent : Party::Kind::kSerial);
    if (is_concurrent) Enlist(place.life, agent, Party::Kind::kConcurrent);
    if (dice_.OneIn(3)) Enlist(place.life, agent, Party::Kind::kBystander);
  }

  void EndLife(core::LifeId life) {
    std::erase_if(parties_, [&](const Party& party) { return party.life == life; });
    session_->Execute(core::EndLife{life, {"was killed", std::nullopt, 9}}, now_);
    Commit();
  }

  void Load() {
    ++options_.epoch;
    session_ = *core::Session::Load(store_, options_, now_);
    std::vector<std::pair<std::string, uint64_t>> unanswered;
    for (Party& party : parties_) {
      party.connection = core::ConnectionId{++serial_};
      for (const auto& [id, call] : party.pending) unanswered.emplace_back(party.name, id);
    }
    Commit();
    for (const auto& [name, id] : unanswered) {
      const auto party = std::ranges::find(parties_, name, &Party::name);
      if (party != parties_.end()) Submit(*party, id);
    }
  }

  void Disturb() {
    const size_t choice = dice_.Below(8);
    const core::LifeId life = dice_.Pick(parties_).life;
    if (choice == 0) return Load();
    if (choice == 1 && life != core::kOperatorLife) return EndLife(life);
    if (choice < 5) ApproveAll();
    Pass(Duration(dice_.Below(1000)));
  }

  bool ApproveAll() {
    const std::vector<core::PendingMessage> pending =
        session_->Execute(control::Approvals{std::nullopt}, now_)->messages;
    for (const core::PendingMessage& message : pending) {
      // It may have been ended since, for a deadlock.
      if (session_->Execute(control::Approve{message.id}, now_)) Commit();
    }
    return !pending.empty();
  }

  void Pass(Duration time) {
    now_ += time;
    session_->Execute(core::Tick{}, now_);
    Commit();
  }

  // Nobody starts anything, and all do what they can until nothing more happens.
  void Finish(bool lets_time_pass) {
    constexpr int kQuietSeconds = 6;  // Longer than any back-off.
    is_finishing_ = true;
    for (int quiet = 0; quiet < kQuietSeconds;) {
      bool moved = ApproveAll();
      for (size_t index = 0; index < parties_.size(); ++index) moved |= Act(index);
      quiet = moved ? 0 : quiet + 1;
      if (!moved && lets_time_pass) Pass(std::chrono::seconds(1));
    }
  }

  std::string PickTarget(const Party& party) {
    const std::array<std::string, 4> targets = {"a", "b", "c", "q"};
    while (true) {
      if (const std::string& target = dice_.Pick(targets); target != party.agent) return target;
    }
  }

  std::optional<wire::AgentCall> PickMove(Party& party) {
    const MessageId cause = party.job->id;
    if (party.detached.size() == 2) {
      return wire::Wait{
          .messages = std::exchange(party.detached, {}), .any = dice_.OneIn(2), .cause = cause};
    }
    // Each request is a letter shorter than its cause, so that the work ends.
    const std::string_view body = *party.job->body.bytes();
    if (party.moves == 0 || body.empty()) return std::nullopt;
    const size_t choice = party.detached.empty() ? dice_.Below(6) : 0;
    party.moves -= choice != 0 || !party.detached.empty();
    const std::string key = dice_.OneIn(2) ? "x" : "y";
    if (choice >= 4 && std::ranges::count(party.locks, key) == 0) {
      return wire::Lock{.board = "k", .key = key, .cause = cause};
    }
    return wire::Ask{.to = PickTarget(party),
                     .body = wire::Body::Of(body.substr(1)),
                     .cause = cause,
                     .detach = choice == 0};
  }

  wire::AgentCall PickEnding(Party& party) {
    if (!party.locks.empty()) {
      wire::Unlock unlock{"k", party.locks.back()};
      party.locks.pop_back();
      return unlock;
    }
    const wire::Message job = *std::exchange(party.job, std::nullopt);
    party.detached.clear();
    if (is_plain_ || is_finishing_ || !dice_.OneIn(3)) return wire::Respond{job.id};
    return wire::Step{.send = {{.to = PickTarget(party), .body = job.body, .forwards = job.id}}};
  }

  bool Act(size_t index) {
    Party& party = parties_[index];
    if (party.awaited) return false;
    wire::AgentCall command;
    if (party.kind == Party::Kind::kBystander) {
      const bool is_operator = party.life == core::kOperatorLife;
      if (is_finishing_ || party.moves == 0 || !dice_.OneIn(4)) return false;
      --party.moves;
      command =
          wire::Ask{.to = PickTarget(party), .body = wire::Body::Of("xxx"), .detach = is_operator};
    } else if (!party.job) {
      command = wire::Recv{.serial = party.kind == Party::Kind::kSerial &&
                                     pretence_ != Pretence::kNeverSaySerial};
    } else {
      const std::optional<wire::AgentCall> move = is_finishing_ ? std::nullopt : PickMove(party);
      command = move ? *move : PickEnding(party);
    }
    const uint64_t id = ++serial_;
    const auto* ask = std::get_if<wire::Ask>(&command);
    if (pretence_ != Pretence::kGoOnWhileWaiting || ask == nullptr || *ask->detach)
      party.awaited = id;
    party.pending[id] = {.id = id, .command = std::move(command)};
    Submit(party, id);
    return true;
  }

  void Submit(const Party& party, uint64_t id) {
    core::Incoming call = party.pending.at(id);
    call.connection = party.connection;
    call.life = party.life;
    call.client = party.name;
    if (is_copy_) {
      // A call that names no cause is never refused.
      std::visit(
          [](auto& op) {
            if constexpr (requires { op.cause; }) op.cause.reset();
          },
          call.command);
    }
    session_->Apply(std::move(call), now_);
    Commit();
  }

  // Call it before the store or any party has had the effects of the refusal.
  void CheckThatItWasStuck(uint64_t call) const {
    Knots copy = *this;
    copy.is_copy_ = true;
    copy.Load();
    copy.Finish(/*lets_time_pass=*/true);
    Require(std::ranges::any_of(copy.parties_,
                                [&](const Party& party) { return party.pending.contains(call); }),
            Format("call {} was refused for a deadlock that was none", call));
  }

  void Hear(Party& party, const wire::AnswerHeader& header, const std::string& frame) {
    const wire::AgentCall command = std::move(party.pending.extract(*header.id).mapped().command);
    if (party.awaited == header.id) party.awaited.reset();
    if (header.error) {
      ++counts_[Format("{} in {}", header.error->code, wire::OpOf(command))];
    } else if (std::holds_alternative<wire::Recv>(command)) {
      party.job = wire::Decode<wire::Recv::Answer>(frame)->messages.at(0);
      party.moves = dice_.Below(4);
    } else if (const auto* lock = std::get_if<wire::Lock>(&command)) {
      party.locks.push_back(lock->key);
    } else if (const auto* ask = std::get_if<wire::Ask>(&command);
               ask && *ask->detach && party.job) {
      party.detached.push_back(wire::Decode<wire::Ask::Answer>(frame)->message);
    }
  }

  void Commit() {
    core::Effects effects = *session_->TakeEffects();
    std::vector<wire::AnswerHeader> headers;
    for (const core::Outgoing& out : effects.outgoing) {
      const auto& header = headers.emplace_back(*wire::Decode<wire::AnswerHeader>(out.frame));
      if (header.error && header.error->code == "deadlock") CheckThatItWasStuck(*header.id);
    }
    store_.Write(effects.batch);
    for (size_t i = 0; i < headers.size(); ++i) {
      const auto party =
          std::ranges::find(parties_, effects.outgoing[i].connection, &Party::connection);
      if (party != parties_.end()) Hear(*party, headers[i], effects.outgoing[i].frame);
    }
    for (const core::LifeOrder& order : effects.orders) {
      if (order.kind == core::LifeOrder::Kind::kStart) StartLife(order.place);
    }
    for (const core::LifeOrder& order : effects.orders) {
      if (order.kind == core::LifeOrder::Kind::kKill) EndLife(order.place.life);
    }
  }

  static constexpr size_t kBystanderMoves = 8;

  Dice dice_;
  Pretence pretence_;
  bool has_concurrent_;
  bool is_plain_;  // No forwards, approvals, deaths or restarts, and no time passes.
  bool is_finishing_ = false;
  bool is_copy_ = false;
  std::string text_;
  core::Session::Options options_;
  storage::MemoryStore store_;
  std::shared_ptr<core::Session> session_;  // A copy loads its own.
  Instant now_{std::chrono::hours(1)};
  uint64_t serial_ = 0;
  std::vector<Party> parties_;
  std::map<std::string, uint64_t> counts_;
};

}  // namespace

Run SimulateKnots(uint64_t seed, Pretence pretence) {
  Knots knots(seed, pretence);
  Run run;
  try {
    knots.Run();
  } catch (const Violation& violation) {
    run.violation = Format("seed {}: {}\n{}", seed, violation.what, knots.text());
  }
  run.counts = std::move(knots.counts());
  return run;
}

}  // namespace bulkhead::simulation
