#include "broker/core/session.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/session_state.h"

namespace bulkhead::core {
namespace {

// A full mailbox is buried over many turns of the loop, so that other work goes on.
constexpr size_t kBurialsAtOnce = 256;

bool IsLimit(wire::Ended ended) {
  return ended == wire::Ended::kMemory || ended == wire::Ended::kProcesses ||
         ended == wire::Ended::kDisk;
}

}  // namespace

Session::State::State(const storage::View& view, Options options, Instant now)
    : name(std::move(options.name)),
      clock(std::move(options.clock)),
      resumes(options.resumes),
      context{{view, options.number, {options.limits.journal, options.checkpoint_changes}},
              Policy(options.soloist ? ForRehearsal(*options.topology) : options.topology),
              options.limits,
              options.front_size,
              clock ? clock() : now,
              options.soloist},
      standing(
          DecodeIfAny<RunState>(context.ledger.Get(Key(Table::kSession))).value_or(RunState{})),
      post(context, options.epoch),
      grants(context),
      roster(context, post, grants),
      scheduler(context, post, roster, options.idle_replica),
      clients(context),
      boards(context, grants),
      reading(context, post, roster, grants, clients),
      budgets(context, post, roster, name),
      switchboard({context, post, roster, grants, boards, reading, budgets}, clients, name) {
  SetTime(now);
  BoundStoredDeadlines();
  if (resumes && standing.interrupted) Resume();
  switchboard.EndUnnamedClients();
  SaveRunState();
  WakeWaiting();
}

void Session::State::SaveRunState() {
  if (standing.course != RunPhase::kStopped) return switchboard.set_stopped(std::nullopt);
  switchboard.set_stopped(Fail(Code::kStopped,
                               "{0} is stopped ({1}); `bulkhead up --name {0}` resumes it", name,
                               standing.ended.value_or("it has not started")));
}

void Session::State::SetRunPhase(RunPhase course) {
  standing.course = course;
  context.ledger.Put(Key(Table::kSession), wire::Encode(standing));
  SaveRunState();
}

void Session::State::Stop(std::string why, std::optional<bool> ok) {
  if (standing.course == RunPhase::kStopped || standing.course == RunPhase::kStopping) return;
  standing.ended = std::move(why);
  standing.ok = ok;
  SetRunPhase(RunPhase::kStopping);
  for (const auto& [life, instance] : roster.living()) roster.Stop(*instance, StopReason::kDown);
}

void Session::State::WakeWaiting() {
  while (!switchboard.is_backed_up()) {
    const std::optional<Signal> signal = context.waits.TakeRaised();
    if (!signal) return;
    switchboard.Wake(*signal);
    const std::string_view mailbox = std::string_view(*signal).substr(1);
    if (KindOf(*signal) != SignalKind::kMail) continue;
    const MailboxDepth depth = post.mailboxes().DepthOf(mailbox);
    if (depth.ready == 0) continue;
    scheduler.NoteMail(mailbox);
    roster.WakeReaders(mailbox);
    if (depth.wanting_template > 0 || roster.ClosureOf(mailbox)) closed_mailboxes.emplace(mailbox);
  }
}

void Session::State::DeadLetterClosedMail() {
  for (size_t buried = 0; buried < kBurialsAtOnce && !closed_mailboxes.empty();) {
    const std::string& mailbox = *closed_mailboxes.begin();
    std::optional<MessageId> oldest;
    AttemptResult finding;
    post.mailboxes().VisitHeads(mailbox, [&](const LaneName& lane, MessageId id, uint64_t) {
      if (oldest && *oldest < id) return;
      std::optional<MailboxClosure> closure = roster.ClosureFor(mailbox, lane.kind, lane.base);
      if (!closure) return;
      oldest = id;
      finding = std::move(closure->finding);
    });
    if (oldest) {
      const Ticket ticket = post.tickets().Get(*oldest);
      if (ticket.finding && IsLimit(ticket.finding->ended)) finding.ended = ticket.finding->ended;
      post.MakeDeadLetter(ticket, std::move(finding));
      ++buried;
    } else {
      closed_mailboxes.erase(closed_mailboxes.begin());
    }
  }
}

void Session::State::EndIfOver() {
  const topologies::Topology& topology = context.policy.topology();
  if (topology.lead) {
    const Instance* lead = roster.Departed(*topology.lead);
    if (lead == nullptr) return;
    return Stop(Format("the lead, {}, {}", lead->name, lead->ending->how), lead->ending->ok());
  }
  const Instance* failed = nullptr;
  const bool may_rest = standing.end_when_idle && post.tickets().pending() == 0;
  awaits_approvals = standing.end_when_idle && !may_rest;
  for (const topologies::Agent& agent : topology.agents) {
    const Instance* departed = roster.Departed(agent.name);
    if (departed == nullptr && !(may_rest && scheduler.IsAtRest(agent))) return;
    if (departed != nullptr && failed == nullptr && !departed->ending->ok()) failed = departed;
  }
  if (failed == nullptr) return Stop("every agent has exited", true);
  Stop(Format("{} {}", failed->name, failed->ending->how), false);
}

void Session::State::Schedule() {
  roster.NoteReleases();
  if (budgets.is_any_spent() && standing.end_when_idle && standing.course == RunPhase::kRunning) {
    Stop(budgets.WhatIsSpent(), false);
  }
  const std::set<std::string> stirred = roster.TakeChanged();
  if (standing.course == RunPhase::kRunning && !stirred.empty()) StopIfInterrupted();
  const bool is_decided = awaits_approvals && post.tickets().pending() == 0;
  if (standing.course == RunPhase::kRunning && !context.soloist &&
      (!stirred.empty() || is_decided)) {
    for (const std::string& stirred_name : stirred) {
      const topologies::Agent* agent = context.policy.FindAgent(stirred_name);
      if (agent == nullptr) continue;
      if (budgets.is_any_spent()) budgets.Halt(*agent);
      scheduler.Balance(*agent);
    }
    EndIfOver();
  }
  if (standing.course != RunPhase::kStopping || !roster.living().empty()) return;
  // Askers hear how an agent ended before they hear that the session has.
  if (!closed_mailboxes.empty() || context.waits.has_raised()) return;
  SetRunPhase(RunPhase::kStopped);
  context.Record(SessionChanged{"stopped", standing.ended, budgets.UsageOf("")});
  switchboard.WakeAll();
  wants_checkpoint = true;
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::~Session() = default;

Result<std::unique_ptr<Session>> Session::Load(const storage::View& view, Options options,
                                               Instant now) {
  try {
    return std::unique_ptr<Session>(
        new Session(std::make_unique<State>(view, std::move(options), now)));
  } catch (const storage::Fault& fault) {
    return fault.error;
  }
}

void Session::Apply(Incoming call, Instant now) {
  (void)state_->Guard([&]() -> Result<void> {
    state_->SetTime(now);
    // Readers are woken after a run of sends, not within it, so that one `recv` takes many.
    const bool is_send = std::holds_alternative<wire::Send>(call.command);
    if (!is_send) state_->WakeWaiting();
    state_->switchboard.Apply(std::move(call));
    if (!is_send) state_->WakeWaiting();
    return {};
  });
}

void Session::ConnectionClosed(ConnectionId connection, Instant now) {
  state_->Act(now, [&] {
    for (const ClientId& client : state_->clients.On(connection))
      state_->switchboard.EndClient(client);
  });
}

void Session::LifeEnded(LifeId life, LifeOutcome ending, Instant now) {
  state_->Act(now, [&] {
    Instance* instance = state_->roster.FindLiving(life);
    if (instance == nullptr) return;
    state_->switchboard.EndLife(life);
    const bool was_named = instance->creator.has_value();
    state_->roster.LifeEnded(*instance, std::move(ending));
    // Its going may change what the other named instances read.
    if (was_named) state_->switchboard.WakeAll();
  });
}

std::vector<ProcessId> Session::AbsentProcesses() const {
  std::vector<ProcessId> processes;
  for (const auto& [client, process] : state_->clients.Absent()) {
    if (process.pid != 0 &&
        std::find(processes.begin(), processes.end(), process) == processes.end()) {
      processes.push_back(process);
    }
  }
  return processes;
}

void Session::ProcessEnded(const ProcessId& process, Instant now) {
  state_->Act(now, [&] {
    for (const auto& [client, its_process] : state_->clients.Absent()) {
      if (its_process == process) state_->switchboard.EndClient(client);
    }
  });
}

void Session::Open(bool end_when_idle, Instant now) {
  state_->Act(now, [&] {
    if (state_->standing.course != RunPhase::kStopped) return;
    state_->standing = {.end_when_idle = end_when_idle};
    state_->SetRunPhase(RunPhase::kHeld);
    state_->roster.Revive();
  });
}

void Session::Start(Instant now) {
  state_->Act(now, [&] {
    if (state_->standing.course != RunPhase::kHeld) return;
    state_->standing.started_at = state_->context.now;
    state_->SetRunPhase(RunPhase::kRunning);
    state_->context.Record(SessionChanged{"running"});
    for (const auto& [agent, crew] : state_->roster.crews()) state_->roster.MarkChanged(agent);
  });
}

void Session::Stop(std::string why, std::optional<bool> ok, Instant now) {
  state_->Act(now, [&] {
    state_->ForgetInterruption();
    state_->Stop(std::move(why), ok);
  });
}

void Session::RefuseWaiting(const Error& error, Instant now) {
  state_->Act(now, [&] { state_->switchboard.RefuseAll(error); });
}

void Session::Reconfigure(std::shared_ptr<const topologies::Topology> topology,
                          const std::set<std::string>& changed, std::string summary, Instant now) {
  state_->Act(now, [&] {
    Context& context = state_->context;
    context.policy = Policy(context.soloist ? ForRehearsal(*topology) : std::move(topology));
    context.Record(SessionChanged{"changed", std::move(summary)});
    state_->roster.Conform(changed);
    state_->budgets.Review();
    for (const std::string& mailbox : state_->post.mailboxes().Occupied()) {
      context.Raise(SignalKind::kMail, mailbox);
    }
    state_->switchboard.WakeAll();
  });
}

Result<void> Session::SetPaused(const std::optional<std::string>& agent, bool paused, Instant now) {
  if (agent) BH_TRY(PlaceOfInstance(*agent));
  if (state_->standing.course != RunPhase::kRunning) {
    return Fail(Code::kStopped, "{0} is not running; `bulkhead up --name {0}` starts it",
                state_->name);
  }
  // Resuming all leaves out an agent whose own budget is spent.
  if (!paused) BH_TRY(state_->budgets.CheckUnspent(agent.value_or("")));
  state_->Act(now, [&] {
    for (auto& [name, crew] : state_->roster.crews()) {
      if (state_->context.policy.FindAgent(name) == nullptr) continue;
      const bool is_spent = !state_->budgets.CheckUnspent(name);
      for (auto& [instance_name, instance] : crew) {
        if (!agent || agent == name || agent == instance_name)
          state_->roster.SetPaused(instance, paused || is_spent, /*by_budget=*/!paused);
      }
    }
    state_->context.Record(SessionChanged{paused ? "paused" : "resumed", agent});
  });
  return {};
}

bool Session::IsAtWork(LifeId life) const { return state_->post.tickets().CountHeldBy(life) > 0; }

uint64_t Session::MessagesOf(LifeId life) const {
  const Instance* instance = state_->roster.FindLiving(life);
  if (instance == nullptr) return 0;
  uint64_t messages = instance->sent + instance->received;
  if (state_->context.policy.FindAgent(AgentOf(instance->name)) == nullptr) return messages;
  for (const std::string& mailbox : state_->roster.MailboxesOf(instance->name)) {
    messages += state_->post.mailboxes().DepthOf(mailbox).ready;
  }
  return messages;
}

void Session::NoteFrozen(LifeId life, bool frozen) {
  Instance* instance = state_->roster.FindLiving(life);
  if (instance != nullptr && !instance->paused) instance->frozen = frozen;
}

void Session::Record(std::string_view event) { state_->context.ledger.Record(event); }

void Session::Tick(Instant now) {
  state_->Act(now, [&] {
    const std::optional<Duration> timeout = state_->context.policy.topology().timeout;
    if (timeout && state_->standing.course == RunPhase::kRunning &&
        state_->standing.started_at + *timeout <= state_->context.now) {
      state_->Stop("the session timed out after " + FormatDuration(*timeout), false);
    }
    state_->post.Tick();
    state_->WakeWaiting();
    state_->switchboard.ExpireDue();
    state_->switchboard.BreakLateDeadlocks();
    state_->switchboard.SendNotices();
    state_->scheduler.Tick();
  });
}

std::optional<Instant> Session::NextDeadline() const {
  const State& state = *state_;
  if (!state.closed_mailboxes.empty() || state.context.waits.has_raised()) return state.context.now;
  std::optional<Instant> deadline = state.scheduler.NextDeadline();
  KeepEarlier(deadline, state.switchboard.deadlocks().next_sweep());
  KeepEarlier(deadline, state.switchboard.stalls().next_sweep());
  if (const auto due = state.post.tickets().NextDue()) KeepEarlier(deadline, due->first);
  if (const auto due = state.context.waits.NextDeadline()) KeepEarlier(deadline, due->first);
  const std::optional<Duration> timeout = state.context.policy.topology().timeout;
  if (timeout && state.standing.course == RunPhase::kRunning) {
    KeepEarlier(deadline, state.standing.started_at + *timeout);
  }
  return deadline;
}

bool Session::IsBackedUp() const { return state_->switchboard.is_backed_up(); }

Result<Effects> Session::TakeEffects() {
  State& state = *state_;
  return state.Guard([&]() -> Result<Effects> {
    state.DeadLetterClosedMail();
    state.WakeWaiting();
    state.Schedule();
    state.post.EndStep();
    storage::Batch batch = state.context.ledger.Take(std::exchange(state.wants_checkpoint, false));
    if (!batch.changes.empty()) {
      state.switchboard.deadlocks().NoteChange();
      state.switchboard.stalls().NoteChange();
    }
    return Effects{std::move(batch), state.switchboard.TakeOutgoing(), state.roster.TakeOrders()};
  });
}

}  // namespace bulkhead::core
