// The members of Session for what the host and the operator do to lives: interruptions, passing
// faults, restarts and commands that run inside.

#include <algorithm>

#include "base/format.h"
#include "broker/core/session_state.h"

namespace bulkhead::core {
namespace {

// So that a message does not spin between its mailbox and a reader that cannot work.
constexpr Duration kShortageBackoff{500};
// For a holder to send again the answer or the renewal that no broker was there to take.
constexpr Duration kTimeToReconnect = std::chrono::seconds(1);

}  // namespace

// Stored deadlines may come from a clock that was ahead of this one: that of another boot or host.
// Others have passed while the broker or its store was down, which is no fault of a holder's.
void Session::State::BoundStoredDeadlines() {
  standing.started_at = std::min(standing.started_at, context.now);
  Duration longest = std::chrono::minutes(1);
  for (const topologies::Queue& queue : context.policy.topology().queues) {
    longest = std::max(longest, queue.backoff);
  }
  for (const MessageId id : post.tickets().InFlight()) {
    const Ticket before = post.tickets().Get(id);
    if (!before.due) continue;
    Ticket after = before;
    if (before.stage == TicketStage::kHeld) {
      after.due = std::max(*before.due, context.now + kTimeToReconnect);
    } else if (*before.due > context.now + longest) {
      after.due = context.now;
    }
    if (after.due != before.due) post.tickets().Replace(before, std::move(after));
  }
}

void Session::State::Resume() {
  standing = {.end_when_idle = standing.end_when_idle, .started_at = context.now};
  SetRunPhase(RunPhase::kRunning);
  context.Record(SessionChanged{"running"});
  for (const auto& [agent, crew] : roster.crews()) roster.MarkChanged(agent);
}

void Session::State::StopIfInterrupted() {
  if (!roster.IsInterrupted()) return;
  if (resumes) {
    standing.started_at = context.now;  // Its `timeout` starts anew, as after `down` and `up`.
    return SetRunPhase(RunPhase::kRunning);
  }
  standing.interrupted = true;
  Stop("a logout or a reboot ended its sandboxes", std::nullopt);
}

void Session::State::ForgetInterruption() {
  if (std::exchange(standing.interrupted, std::nullopt)) SetRunPhase(standing.course);
}

void Session::NoteVanished(LifeId life, Instant now) {
  state_->Act(now, [&] {
    Instance* instance = state_->roster.FindLiving(life);
    if (instance == nullptr) return;
    state_->roster.Stop(*instance, StopReason::kInterrupted);
    for (const MessageId id : state_->post.tickets().HeldBy(life)) {
      state_->roster.Forfeit(state_->post.tickets().Get(id));
    }
  });
}

void Session::ReturnForShortage(LifeId life, MessageId id, const std::string& lacking,
                                Instant now) {
  state_->Act(now, [&] {
    Tickets& tickets = state_->post.tickets();
    const std::optional<Ticket> held = tickets.Find(id);
    if (!held || held->stage != TicketStage::kHeld || held->delivery->life != life) return;
    state_->post.Return(
        *held, Format("{} failed while the host was short of {}", held->delivery->to, lacking));
    const Ticket returned = tickets.Get(id);
    Ticket delayed = returned;
    delayed.due = state_->context.now + kShortageBackoff;
    tickets.Replace(returned, std::move(delayed));
  });
}

bool Session::IsHolding(ConnectionId connection) const {
  const Tickets& tickets = state_->post.tickets();
  return std::ranges::any_of(state_->clients.On(connection), [&](const ClientId& client) {
    return std::ranges::any_of(tickets.HeldBy(client.life), [&](MessageId id) {
      return tickets.Get(id).delivery->client == client.name;
    });
  });
}

void Session::DropWaitingCalls(ConnectionId connection) {
  Waits& waits = state_->context.waits;
  for (const ClientId& client : state_->clients.On(connection)) {
    for (const uint64_t turn : waits.TurnsOf(client)) waits.Remove(turn);
  }
}

bool Session::HasMailAtStake(LifeId life) const {
  const Instance* instance = state_->roster.FindLiving(life);
  if (instance == nullptr || instance->stopping) return false;
  if (IsAtWork(life)) return true;
  const topologies::Agent& agent = *state_->context.policy.FindAgent(AgentOf(instance->name));
  return !IsElastic(agent) && agent.restart != topologies::Restart::kAlways &&
         state_->post.mailboxes().DepthOf(instance->name).messages > 0;
}

void Session::NoteEntered(LifeId life, bool entered, Instant now) {
  state_->Act(now, [&] {
    Instance* instance = state_->roster.FindLiving(life);
    if (instance == nullptr || std::exchange(instance->entered, entered) == entered) return;
    instance->active_at = state_->context.now;
    state_->roster.MarkChanged(AgentOf(instance->name));
  });
}

void Session::StartForCommand(std::string_view name, Instant now) {
  const Result<InstanceRef> place = PlaceOfInstance(name);
  if (!place || state_->standing.course != RunPhase::kRunning || state_->context.soloist) return;
  const topologies::Agent& agent = *state_->context.policy.FindAgent(AgentOf(name));
  Instance& instance = *state_->roster.Find(place->instance);
  if (!IsElastic(agent) || agent.fresh || instance.phase != Phase::kIdle || instance.paused) return;
  const size_t taken =
      std::ranges::count_if(state_->roster.crews().at(agent.name), [](const auto& entry) {
        return entry.second.phase == Phase::kLiving || entry.second.phase == Phase::kBackingOff;
      });
  if (taken >= agent.replicas->max) return;
  state_->Act(now, [&] {
    state_->roster.Start(instance);
    instance.entered = true;
    state_->roster.MarkChanged(agent.name);
  });
}

Result<void> Session::Restart(const std::string& agent, bool fresh, Instant now) {
  State& state = *state_;
  BH_TRY(PlaceOfInstance(agent));
  const std::string_view owner = AgentOf(agent);
  BH_TRY(state.budgets.CheckUnspent(""));
  BH_TRY(state.budgets.CheckUnspent(std::string(owner)));
  // A session that ended by itself, as when its only agent exited, goes on with this agent.
  const std::optional<std::string>& lead = state.context.policy.topology().lead;
  const bool goes_on = state.standing.course == RunPhase::kStopped && state.standing.ok &&
                       (!lead || *lead == owner || state.roster.Departed(*lead) == nullptr);
  if (state.standing.course != RunPhase::kRunning && !goes_on) {
    return Fail(Code::kStopped, "{0} is not running; `bulkhead up --name {0}` starts it",
                state.name);
  }
  state.Act(now, [&] {
    state.context.Record(SessionChanged{"restarted", agent});
    for (auto& [name, instance] : state.roster.crews().at(std::string(owner))) {
      if (agent == owner || agent == name) state.roster.Restart(instance, fresh);
    }
    if (!goes_on) return;
    state.standing.end_when_idle = false;  // The `run` that waited for the end has had it.
    state.Resume();
  });
  return {};
}

}  // namespace bulkhead::core
