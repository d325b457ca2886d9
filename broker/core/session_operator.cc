// The members of Session through which the operator looks at it and tends it.

#include "base/format.h"
#include "base/text.h"
#include "broker/core/session_state.h"
#include "topologies/names.h"

namespace bulkhead::core {
namespace {

constexpr size_t kMostInPage = 2000;

AgentState StateOf(const Instance& instance, const topologies::Agent& agent, RunPhase course) {
  if (instance.phase == Phase::kGone) return AgentState::kExited;
  if (instance.paused && course == RunPhase::kRunning) return AgentState::kPaused;
  if (instance.phase == Phase::kLiving)
    return instance.frozen ? AgentState::kFrozen : AgentState::kRunning;
  if (course == RunPhase::kStopped || course == RunPhase::kStopping) return AgentState::kStopped;
  if (instance.phase == Phase::kBackingOff) return AgentState::kRestarting;
  return IsElastic(agent) ? AgentState::kIdle : AgentState::kStarting;
}

std::optional<std::string> AllThatIsAwaited(const Waits& waits, LifeId life) {
  constexpr size_t kFew = 16;
  std::set<std::string> things;
  for (const Call* call : waits.SomeOf(life, kFew)) things.insert(WhatIsAwaited(*call));
  things.erase("");
  if (things.empty()) return std::nullopt;
  return Excerpt(Join({things.begin(), things.end()}), 200);
}

bool IsLifeEvent(std::string_view event) {
  const std::string_view name = DecodeRow<EventHeader>(event).event;
  return name == LifeStarted::kEvent || name == LifeEnded::kEvent || name == FellBack::kEvent ||
         name == SessionChanged::kEvent || name == ApprovalChanged::kEvent ||
         name == Deadlocked::kEvent || name == BudgetChanged::kEvent;
}

Error NoDeadLetter(MessageId id) {
  return Fail(Code::kNotFound, "{} is not a dead letter; `bulkhead dead list` shows them",
              id.ToString());
}

}  // namespace

SessionState Session::state() const {
  if (state_->standing.course == RunPhase::kStopped) return SessionState::kStopped;
  return state_->standing.course == RunPhase::kStopping ? SessionState::kStopping
                                                        : SessionState::kRunning;
}

bool Session::is_held() const { return state_->standing.course == RunPhase::kHeld; }

SessionInfo Session::Describe() const {
  const State& state = *state_;
  const topologies::Topology& topology = state.context.policy.topology();
  SessionInfo info{.name = state.name,
                   .state = this->state(),
                   .lead = topology.lead,
                   .ended = state.standing.ended,
                   .ok = state.standing.ok,
                   .dead_letters = state.post.dead_letters(),
                   .kept_volumes = state.roster.kept_volumes().CountSettled()};
  const auto add_mailbox = [&](std::string_view name, NodeKind kind) {
    const MailboxDepth depth = state.post.mailboxes().DepthOf(name);
    info.mailboxes.push_back(
        {std::string(name), std::string(NameOf(kind)), depth.messages - depth.held, depth.held});
  };
  for (const topologies::Agent& agent : topology.agents) {
    const size_t listed = info.agents.size();
    AgentInfo unused;
    for (const auto& [name, instance] : state.roster.crews().at(agent.name)) {
      const MailboxDepth depth = state.post.mailboxes().DepthOf(name);
      AgentInfo row{.name = name,
                    .state = StateOf(instance, agent, state.standing.course),
                    .sandbox = topologies::KindsOf(agent).front(),
                    .lives = instance.lives,
                    .mail = depth.messages - depth.held,
                    .sent = instance.sent,
                    .received = instance.received};
      if (instance.phase == Phase::kLiving) {
        row.waits_for = AllThatIsAwaited(state.context.waits, instance.life);
        row.held = state.post.tickets().CountHeldBy(instance.life);
        row.receiving = state.context.waits.IsAwaited(SignalOf(SignalKind::kMail, name));
      }
      if (row.state == AgentState::kRestarting && instance.ending->shortage) {
        row.waits_for = instance.ending->shortage;
      }
      if (instance.entered && agent.fresh && instance.finished_work) {
        row.waits_for = "a command in it to end";
      }
      if (instance.paused && instance.filled_disk) {
        row.waits_for = "`bulkhead resume`, since it was filling the disk";
      }
      if (instance.halted) row.waits_for = "a higher budget";
      if (instance.ending) {
        row.ended = instance.ending->how;
        row.exit_code = instance.ending->exit_code;
      }
      // The empty places of a range are one row, and only when there is nothing else to show.
      if (IsElastic(agent) && instance.phase == Phase::kIdle && !instance.creator &&
          row.mail == 0) {
        unused = {.name = agent.name,
                  .state = row.state,
                  .sandbox = row.sandbox,
                  .lives = unused.lives + row.lives,
                  .sent = unused.sent + row.sent,
                  .received = unused.received + row.received};
      } else {
        info.agents.push_back(std::move(row));
      }
    }
    if (info.agents.size() == listed) info.agents.push_back(std::move(unused));
    if (agent.replicas) add_mailbox(agent.name, NodeKind::kAgent);
  }
  for (const topologies::Queue& queue : topology.queues) add_mailbox(queue.name, NodeKind::kQueue);
  add_mailbox(kOperator, NodeKind::kOperator);
  state_->DescribeGuards(info);
  return info;
}

bool Session::IsWaiting(LifeId life) const {
  return AllThatIsAwaited(state_->context.waits, life).has_value();
}

std::vector<InstanceRef> Session::Lives() const {
  std::vector<InstanceRef> places;
  for (const auto& [life, instance] : state_->roster.living()) {
    places.push_back(PlaceOf(*instance));
  }
  return places;
}

std::vector<std::string> Session::Instances() const {
  std::vector<std::string> names;
  for (const auto& [agent, crew] : state_->roster.crews()) {
    for (const auto& [name, instance] : crew) names.push_back(name);
  }
  return names;
}

std::set<std::string> Session::Volumes() const {
  std::set<std::string> volumes;
  for (const auto& [volume, kept] : state_->roster.kept_volumes().all()) volumes.insert(volume);
  for (const auto& [agent, crew] : state_->roster.crews()) {
    for (const auto& [name, instance] : crew) {
      if (instance.phase == Phase::kLiving || instance.creator) volumes.insert(instance.volume);
    }
  }
  return volumes;
}

Result<InstanceRef> Session::PlaceOfInstance(std::string_view name) const {
  const Roster& roster = state_->roster;
  const topologies::Agent* agent = state_->context.policy.FindAgent(AgentOf(name));
  const Instance* instance = roster.Find(name);
  if (agent != nullptr && instance == nullptr && agent->name == name) {
    // Any replica, as for a message; one that runs, if there is one.
    for (const auto& [replica, candidate] : roster.crews().at(agent->name)) {
      if (instance == nullptr ||
          (instance->phase != Phase::kLiving && candidate.phase == Phase::kLiving)) {
        instance = &candidate;
      }
    }
  }
  if (agent == nullptr || instance == nullptr) {
    std::vector<std::string> names = Instances();
    const std::string hint = DidYouMean(name, names);
    names.resize(std::min<size_t>(names.size(), 40));
    return Fail(Code::kNotFound, "{} has no agent {}; it has: {}{}", state_->name, Excerpt(name),
                Join(names), hint);
  }
  InstanceRef place = PlaceOf(*instance);
  if (place.living) return place;
  if (agent->fresh && roster.kept_volumes().Find(place.volume) == nullptr) place.volume.clear();
  if (!agent->fresh && !instance->creator) place.volume = instance->name;
  return place;
}

Result<InstanceRef> Session::PlaceOfMessage(MessageId id) const {
  State& state = *state_;
  return state.Guard([&]() -> Result<InstanceRef> {
    const KeptVolumes& kept_volumes = state.roster.kept_volumes();
    InstanceRef place;
    std::optional<Ticket> ticket = state.post.tickets().Find(id);
    if (ticket && ticket->next) ticket = state.post.tickets().Get(*ticket->next);
    if (!ticket) ticket = state.post.FindDeadLetter(id);
    if (ticket && ticket->delivery) {
      place = {ticket->delivery->to, ticket->delivery->life};
    } else if (const auto settled = ticket ? std::nullopt : state.post.FindSettled(id)) {
      place = {settled->from, settled->life};
    } else if (const KeptVolume* kept = kept_volumes.FindByMessage(id)) {
      return InstanceRef{.instance = std::string(InstanceOfVolume(kept->volume)),
                         .volume = kept->volume,
                         .base = kept->base};
    } else if (!ticket) {
      return Fail(Code::kNotFound,
                  "{0} has no message {1}, or it is no longer kept (limits.journal); `bulkhead "
                  "volumes {0}` lists the kept volumes",
                  state.name, id.ToString());
    }
    if (place.life == kOperatorLife) {
      return Fail(Code::kNotFound, "no agent has held {}", id.ToString());
    }
    const std::string own =
        Format("{}{}{}", place.instance, kPassingVolumeMark, static_cast<uint64_t>(place.life));
    const topologies::Agent* agent = state.context.policy.FindAgent(AgentOf(place.instance));
    if (const Instance* holder = state.roster.FindLiving(place.life)) {
      place = PlaceOf(*holder);
    } else if (const KeptVolume* kept = kept_volumes.Find(own)) {
      place.volume = own;
      place.base = kept->base;
    } else if (agent != nullptr && !agent->fresh) {
      const Result<InstanceRef> now = PlaceOfInstance(place.instance);
      if (now) place.volume = now->volume;
    }
    return place;
  });
}

Result<EventPage> Session::ReadEvents(std::optional<uint64_t> after, bool lives_only) const {
  const storage::Ledger& ledger = state_->context.ledger;
  if (!after) return EventPage{.cursor = ledger.last_record()};
  return state_->Guard([&]() -> Result<EventPage> {
    EventPage page{.trimmed = *after + 1 < ledger.first_record()};
    size_t bytes = 0;
    size_t count = 0;
    page.cursor = ledger.ReadEvents(*after, [&](std::string_view event) {
      if (!lives_only || IsLifeEvent(event))
        page.events.push_back(wire::Body::Packed(std::string(event)));
      return (bytes += event.size()) < kAnswerBytes && ++count < kMostInPage;
    });
    page.more = page.cursor < ledger.last_record();
    return page;
  });
}

Result<std::vector<DeadLetter>> Session::DeadLetters(std::optional<MessageId> after) const {
  State& state = *state_;
  return state.Guard([&]() -> Result<std::vector<DeadLetter>> {
    std::vector<DeadLetter> letters;
    size_t bytes = 0;
    const auto add = [&](std::string_view /*key*/, std::string_view row) {
      const auto ticket = DecodeRow<Ticket>(row);
      wire::Message message = state.post.Read(ticket);
      bytes += ticket.size + row.size();
      letters.push_back({ticket.id, ticket.from, ticket.to, std::move(message.body),
                         std::move(message.artifacts), ticket.attempt, ticket.finding->ended,
                         ticket.finding->error.value_or("")});
      return bytes < kAnswerBytes && letters.size() < kMostInPage;
    };
    state.context.ledger.Scan(Key(Table::kDeadLetter),
                              Key(Table::kDeadLetter, after ? after->value + 1 : 0), add);
    return letters;
  });
}

Result<void> Session::RetryDeadLetter(MessageId id, Instant now) {
  State& state = *state_;
  return state.Guard([&]() -> Result<void> {
    const std::optional<Ticket> letter = state.post.FindDeadLetter(id);
    if (!letter) return NoDeadLetter(id);
    const std::optional<MailboxClosure> closure =
        state.roster.ClosureFor(letter->mailbox, letter->kind, letter->base);
    if (closure && closure->undeclared) {
      return Fail(Code::kGone, "{}; put it back with `bulkhead up FILE --name {}`, or drop {}",
                  *closure->finding.error, state.name, id.ToString());
    }
    if (closure) {
      return Fail(Code::kGone, "{}; `bulkhead restart {} AGENT` starts an agent anew",
                  *closure->finding.error, state.name);
    }
    state.Act(now, [&] { state.post.Revive(*letter); });
    return {};
  });
}

Result<void> Session::DropDeadLetter(MessageId id, Instant now) {
  State& state = *state_;
  return state.Guard([&]() -> Result<void> {
    const std::optional<Ticket> letter = state.post.FindDeadLetter(id);
    if (!letter) return NoDeadLetter(id);
    state.Act(now, [&] { state.post.Drop(*letter); });
    return {};
  });
}

}  // namespace bulkhead::core
