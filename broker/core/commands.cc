#include "broker/core/commands.h"

#include "broker/core/session_parts.h"

namespace bulkhead::core {

void Handle(SessionParts& parts, const OpenSession& open) {
  if (parts.run.course != RunPhase::kStopped) return;
  parts.run = {.end_when_idle = open.end_when_idle};
  parts.SetRunPhase(RunPhase::kHeld);
  parts.roster.Revive();
}

void Handle(SessionParts& parts, const StartSession& /*start*/) {
  if (parts.run.course == RunPhase::kHeld) parts.Resume();
}

void Handle(SessionParts& parts, const StopSession& stop) {
  parts.ForgetInterruption();
  parts.Stop(stop.why, stop.ok);
}

void Handle(SessionParts& parts, const Reconfigure& reconfigure) {
  Context& context = parts.context;
  context.policy = PolicyOf(reconfigure.topology, context.replayed_instance.has_value());
  context.Record(SessionChanged{"changed", reconfigure.summary});
  parts.roster.Conform(reconfigure.changed);
  parts.budgets.Review();
  for (const std::string& mailbox : parts.flow.mailboxes().Occupied()) {
    context.Raise(SignalKind::kMail, mailbox);
  }
  parts.calls.WakeAll();
}

void Handle(SessionParts& parts, const DetachCopy& detach) {
  Handle(parts, StopSession{detach.why});
  parts.calls.EndAbsentClients(detach.why);
  parts.calls.EndLife(kOperatorLife);
  for (const InstanceRef& living : parts.view().Lives()) {
    parts.WakeWaiting();
    Handle(parts, EndLife{living.life});
  }
}

void Handle(SessionParts& parts, const RefuseWaitingCalls& refuse) {
  parts.calls.RefuseAll(refuse.error);
}

void Handle(SessionParts& parts, const Tick& /*tick*/) {
  const std::optional<Duration> timeout = parts.context.policy.topology().timeout;
  if (timeout && parts.run.course == RunPhase::kRunning &&
      parts.run.started_at + *timeout <= parts.context.now) {
    parts.Stop("the session timed out after " + FormatDuration(*timeout), false);
  }
  parts.flow.Tick();
  parts.WakeWaiting();
  parts.calls.ExpireDue();
  parts.calls.BreakLateDeadlocks();
  parts.calls.SendNotices();
  parts.scheduler.Tick();
}

void Handle(SessionParts& parts, const RecordEvent& record) {
  parts.context.ledger.Record(record.event);
}

void Handle(SessionParts& parts, const CloseConnection& close) {
  for (const ClientId& client : parts.clients.On(close.connection)) parts.calls.EndClient(client);
}

void Handle(SessionParts& parts, const DropWaitingCalls& drop) {
  Waits& waits = parts.context.waits;
  for (const ClientId& client : parts.clients.On(drop.connection)) {
    for (const uint64_t turn : waits.TurnsOf(client)) waits.Remove(turn);
  }
}

void Handle(SessionParts& parts, const EndProcess& end) {
  for (const auto& [client, process] : parts.clients.Absent()) {
    if (process == end.process) parts.calls.EndClient(client);
  }
}

void Handle(SessionParts& parts, const ChargeCpu& charge) {
  Instance* instance = parts.roster.FindLiving(charge.life);
  if (instance != nullptr) parts.budgets.ChargeCpu(*instance, charge.total);
}

void Handle(SessionParts& parts, const ChargeTokens& charge) {
  parts.budgets.ChargeTokens(charge.instance, charge.tokens);
}

Result<void> Handle(SessionParts& parts, const AddArtifact& add) {
  // What a life stored as it ended is granted to no agent, but it is on disk, so it counts.
  const Instance* instance = parts.roster.FindLiving(add.life);
  const std::string_view owner = instance == nullptr ? kOperator : std::string_view(instance->name);
  return parts.grants.Add(owner, add.ref, add.artifact);
}

}  // namespace bulkhead::core
