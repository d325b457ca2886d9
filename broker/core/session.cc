#include "broker/core/session.h"

#include "broker/core/session_parts.h"

namespace bulkhead::core {

Session::Session(std::unique_ptr<SessionParts> parts) : parts_(std::move(parts)), view_(*parts_) {}
Session::~Session() = default;

Result<std::unique_ptr<Session>> Session::Load(const storage::View& view, Options options,
                                               Instant now) {
  try {
    return std::unique_ptr<Session>(
        new Session(std::make_unique<SessionParts>(view, std::move(options), now)));
  } catch (const storage::Fault& fault) {
    return fault.error;
  }
}

void Session::Apply(Incoming call, Instant now) {
  (void)parts_->Guard([&]() -> Result<void> {
    parts_->SetTime(now);
    // Readers are woken after a run of sends, not within it, so that one `recv` takes many.
    const bool is_send = std::holds_alternative<wire::Send>(call.command);
    if (!is_send) parts_->WakeWaiting();
    parts_->calls.Apply(std::move(call));
    if (!is_send) parts_->WakeWaiting();
    return {};
  });
}

Result<void> Session::RunHandler(const std::function<void()>& handler, Instant now) {
  return parts_->Guard([&]() -> Result<void> {
    parts_->SetTime(now);
    handler();
    parts_->WakeWaiting();
    return {};
  });
}

std::optional<Instant> Session::NextDeadline() const {
  const SessionParts& parts = *parts_;
  if (!parts.closed_mailboxes.empty() || parts.context.waits.has_raised()) return parts.context.now;
  std::optional<Instant> deadline = parts.scheduler.NextDeadline();
  KeepEarlier(deadline, parts.calls.deadlocks().next_sweep());
  KeepEarlier(deadline, parts.calls.stalls().next_sweep());
  if (const auto due = parts.flow.table().NextDue()) KeepEarlier(deadline, due->first);
  if (const auto due = parts.context.waits.NextDeadline()) KeepEarlier(deadline, due->first);
  const std::optional<Duration> timeout = parts.context.policy.topology().timeout;
  if (timeout && parts.run.course == RunPhase::kRunning) {
    KeepEarlier(deadline, parts.run.started_at + *timeout);
  }
  return deadline;
}

bool Session::IsBackedUp() const { return parts_->calls.is_backed_up(); }

Result<Effects> Session::TakeEffects() {
  SessionParts& parts = *parts_;
  return parts.Guard([&]() -> Result<Effects> {
    parts.DeadLetterClosedMail();
    parts.WakeWaiting();
    parts.Schedule();
    parts.flow.EndStep();
    storage::Batch batch = parts.context.ledger.Take(std::exchange(parts.wants_checkpoint, false));
    if (!batch.changes.empty()) {
      parts.calls.deadlocks().NoteChange();
      parts.calls.stalls().NoteChange();
    }
    return Effects{std::move(batch), parts.calls.TakeOutgoing(), parts.roster.TakeOrders()};
  });
}

}  // namespace bulkhead::core
