#include "broker/core/session_parts.h"

#include <algorithm>

#include "base/format.h"

namespace bulkhead::core {
namespace {

// A full mailbox becomes dead letters over many turns of the loop, so that other work goes on.
constexpr size_t kDeadLettersAtOnce = 256;
// For a holder to send again the answer or the renewal that no broker was there to take.
constexpr Duration kTimeToReconnect = std::chrono::seconds(1);

bool IsLimit(wire::Ended ended) {
  return ended == wire::Ended::kMemory || ended == wire::Ended::kProcesses ||
         ended == wire::Ended::kDisk;
}

}  // namespace

Policy PolicyOf(std::shared_ptr<const topologies::Topology> topology, bool is_replay) {
  if (!is_replay) return Policy(std::move(topology));
  auto bare = std::make_shared<topologies::Topology>(*topology);
  bare->budget = {};
  bare->timeout.reset();
  for (topologies::Agent& agent : bare->agents) {
    agent.budget = {};
    agent.attempts = 1;  // Each further attempt is a cue of its own.
  }
  return Policy(std::move(bare));
}

SessionParts::SessionParts(const storage::View& view, Session::Options options, Instant now)
    : name(std::move(options.name)),
      clock(std::move(options.clock)),
      resumes(options.resumes),
      context{{view, options.number, {options.limits.journal, options.checkpoint_changes}},
              PolicyOf(options.topology, options.replayed_instance.has_value()),
              options.limits,
              options.front_size,
              clock ? clock() : now,
              options.replayed_instance},
      run(DecodeIfAny<RunState>(context.ledger.Get(Key(Table::kSession))).value_or(RunState{})),
      flow(context, options.epoch),
      grants(context),
      roster(context, flow, grants),
      scheduler(context, flow, roster, options.idle_replica),
      clients(context),
      boards(context, grants),
      receiver_calls(context, flow, roster, grants, clients),
      budgets(context, flow, roster, name),
      calls({context, flow, roster, grants, boards, receiver_calls, budgets}, clients, name) {
  SetTime(now);
  BoundStoredDeadlines();
  if (resumes && run.interrupted) Resume();
  calls.EndUnnamedClients();
  RefuseMessagesIfStopped();
  WakeWaiting();
}

// Stored deadlines may come from a clock that was ahead of this one: that of another boot or host.
// Others have passed while the broker or its store was down, which is no fault of a holder's.
void SessionParts::BoundStoredDeadlines() {
  run.started_at = std::min(run.started_at, context.now);
  Duration longest = std::chrono::minutes(1);
  for (const topologies::Queue& queue : context.policy.topology().queues) {
    longest = std::max(longest, queue.backoff);
  }
  for (const MessageId id : flow.table().InFlight()) {
    const MessageRecord before = flow.table().Get(id);
    if (!before.due) continue;
    MessageRecord after = before;
    if (before.stage == MessageStage::kHeld) {
      after.due = std::max(*before.due, context.now + kTimeToReconnect);
    } else if (*before.due > context.now + longest) {
      after.due = context.now;
    }
    if (after.due != before.due) flow.table().Replace(before, std::move(after));
  }
}

void SessionParts::RefuseMessagesIfStopped() {
  if (run.course != RunPhase::kStopped) return calls.set_stopped(std::nullopt);
  calls.set_stopped(Fail(Code::kStopped,
                         "{0} is stopped ({1}); `bulkhead up --name {0}` resumes it", name,
                         run.ended.value_or("it has not started")));
}

void SessionParts::SetRunPhase(RunPhase phase) {
  run.course = phase;
  context.ledger.Put(Key(Table::kSession), wire::Encode(run));
  RefuseMessagesIfStopped();
}

Error SessionParts::NotRunning() const {
  return Fail(Code::kStopped, "{0} is not running; `bulkhead up --name {0}` starts it", name);
}

void SessionParts::Resume() {
  run = {.end_when_idle = run.end_when_idle, .started_at = context.now};
  SetRunPhase(RunPhase::kRunning);
  context.Record(SessionChanged{"running"});
  for (const auto& [agent, crew] : roster.crews()) roster.MarkChanged(agent);
}

void SessionParts::Stop(std::string why, std::optional<bool> ok) {
  if (run.course == RunPhase::kStopped || run.course == RunPhase::kStopping) return;
  run.ended = std::move(why);
  run.ok = ok;
  SetRunPhase(RunPhase::kStopping);
  for (const auto& [life, instance] : roster.living()) roster.Stop(*instance, StopReason::kDown);
}

void SessionParts::StopIfInterrupted() {
  if (!roster.IsInterrupted()) return;
  if (resumes) {
    run.started_at = context.now;  // The `timeout` starts anew, as after `down` and `up`.
    return SetRunPhase(RunPhase::kRunning);
  }
  run.interrupted = true;
  Stop("a logout or a reboot ended its sandboxes", std::nullopt);
}

void SessionParts::ForgetInterruption() {
  if (std::exchange(run.interrupted, std::nullopt)) SetRunPhase(run.course);
}

void SessionParts::WakeWaiting() {
  while (!calls.is_backed_up()) {
    const std::optional<Signal> signal = context.waits.TakeRaised();
    if (!signal) return;
    calls.Wake(*signal);
    const std::string_view mailbox = std::string_view(*signal).substr(1);
    if (KindOf(*signal) != SignalKind::kMail) continue;
    const MailboxDepth depth = flow.mailboxes().DepthOf(mailbox);
    if (depth.ready == 0) continue;
    scheduler.NoteMail(mailbox);
    roster.WakeReaders(mailbox);
    if (depth.wanting_template > 0 || roster.ClosureOf(mailbox)) closed_mailboxes.emplace(mailbox);
  }
}

void SessionParts::DeadLetterClosedMail() {
  for (size_t made = 0; made < kDeadLettersAtOnce && !closed_mailboxes.empty();) {
    const std::string& mailbox = *closed_mailboxes.begin();
    std::optional<MessageId> oldest;
    AttemptResult finding;
    flow.mailboxes().VisitHeads(mailbox, [&](const LaneName& lane, MessageId id, uint64_t) {
      if (oldest && *oldest < id) return;
      std::optional<MailboxClosure> closure = roster.ClosureFor(mailbox, lane.kind, lane.base);
      if (!closure) return;
      oldest = id;
      finding = std::move(closure->finding);
    });
    if (oldest) {
      const MessageRecord record = flow.table().Get(*oldest);
      if (record.finding && IsLimit(record.finding->ended)) finding.ended = record.finding->ended;
      flow.MakeDeadLetter(record, std::move(finding));
      ++made;
    } else {
      closed_mailboxes.erase(closed_mailboxes.begin());
    }
  }
}

void SessionParts::EndIfOver() {
  const topologies::Topology& topology = context.policy.topology();
  if (topology.lead) {
    const Instance* lead = roster.Departed(*topology.lead);
    if (lead == nullptr) return;
    return Stop(Format("the lead, {}, {}", lead->name, lead->ending->how), lead->ending->ok());
  }
  const Instance* failed = nullptr;
  const bool may_rest = run.end_when_idle && flow.table().pending() == 0;
  awaits_approvals = run.end_when_idle && !may_rest;
  for (const topologies::Agent& agent : topology.agents) {
    const Instance* departed = roster.Departed(agent.name);
    if (departed == nullptr && !(may_rest && scheduler.IsAtRest(agent))) return;
    if (departed != nullptr && failed == nullptr && !departed->ending->ok()) failed = departed;
  }
  if (failed == nullptr) return Stop("every agent has exited", true);
  Stop(Format("{} {}", failed->name, failed->ending->how), false);
}

void SessionParts::Schedule() {
  roster.NoteReleases();
  if (budgets.is_any_spent() && run.end_when_idle && run.course == RunPhase::kRunning) {
    Stop(budgets.WhatIsSpent(), false);
  }
  const std::set<std::string> changed = roster.TakeChanged();
  if (run.course == RunPhase::kRunning && !changed.empty()) StopIfInterrupted();
  const bool is_decided = awaits_approvals && flow.table().pending() == 0;
  if (run.course == RunPhase::kRunning && !context.replayed_instance &&
      (!changed.empty() || is_decided)) {
    for (const std::string& agent_name : changed) {
      const topologies::Agent* agent = context.policy.FindAgent(agent_name);
      if (agent == nullptr) continue;
      if (budgets.is_any_spent()) budgets.Halt(*agent);
      scheduler.Balance(*agent);
    }
    EndIfOver();
  }
  if (run.course != RunPhase::kStopping || !roster.living().empty()) return;
  // Askers hear how an agent ended before they hear that the session has.
  if (!closed_mailboxes.empty() || context.waits.has_raised()) return;
  SetRunPhase(RunPhase::kStopped);
  context.Record(SessionChanged{"stopped", run.ended, budgets.UsageOf("")});
  calls.WakeAll();
  wants_checkpoint = true;
}

}  // namespace bulkhead::core
