#include "broker/control/control_connection.h"

#include "base/format.h"
#include "base/text.h"
#include "broker/control/guards.h"
#include "broker/control/logs_and_events.h"
#include "broker/control/removal.h"
#include "broker/control/restart.h"
#include "broker/control/snapshot_commands.h"
#include "broker/control/start_session.h"
#include "broker/control/volumes.h"
#include "protocol/wire/dispatch.h"

namespace bulkhead::control {
namespace {

using sessions::CallFrame;

// How long a call waits for a store that has failed to be opened again.
constexpr Duration kPatience = std::chrono::seconds(3);

// The others work without it, so that the operator can see what is wrong and end it.
bool NeedsStore(const Command& command) {
  return !std::holds_alternative<BrokerStatus>(command) &&
         !std::holds_alternative<Identify>(command) && !std::holds_alternative<Shutdown>(command) &&
         !std::holds_alternative<Progress>(command);
}
bool NeedsStore(const InsideCommand& command) { return SandboxAccess::NeedsSession(command); }
bool NeedsStore(const WebCommand& /*command*/) { return true; }
bool NeedsStore(const TemplateCommand& /*command*/) { return false; }
bool NeedsStore(const VolumeCommand& /*command*/) { return true; }
bool NeedsStore(const GuardCommand& /*command*/) { return true; }
bool NeedsStore(const snapshots::SnapshotCommand& /*command*/) { return true; }

// These make do with what the broker remembers, once they have waited for the store in vain.
bool CanDoWithoutStore(const Command& command, const CallFrame& request) {
  return std::holds_alternative<Remove>(command) ||
         (std::holds_alternative<Ps>(command) && !request.session);
}
bool CanDoWithoutStore(const auto& /*command*/, const CallFrame& /*request*/) { return false; }

std::string CallerOf(const CallFrame& request) {
  const std::optional<std::string> client = request.ClientName();
  return client ? Format("{}/{}", *client, *request.id) : "";
}

bool Follows(const auto& command) {
  return std::visit(
      [](const auto& op) {
        if constexpr (requires { op.follow; }) return op.follow.value_or(false);
        return std::is_same_v<decltype(op), const Tie&>;
      },
      command);
}

}  // namespace

template <class Variant>
bool ControlConnection::TryAs(const CallFrame& request) {
  auto command =
      wire::DecodeCall<Variant>(request.op, request.frame, broker_.config().limits.nesting);
  if (!command) return false;
  CommitEarlierCalls();
  const Responder respond(connection(), broker_.store(), *request.id, request.quiet);
  if (!*command) {
    respond(command->error());
  } else if (broker_.store().failure() && NeedsStore(**command) &&
             !(is_overdue() && CanDoWithoutStore(**command, request))) {
    Stall(request, Follows(**command) ? std::nullopt : std::optional(kPatience));
  } else if (const Result<void> taken = Serve(request, **command, respond); !taken) {
    respond(taken.error());
  }
  return true;
}

void ControlConnection::OnCall(const CallFrame& request) {
  if (TryAs<Command>(request) || TryAs<InsideCommand>(request) || TryAs<WebCommand>(request) ||
      TryAs<TemplateCommand>(request) || TryAs<GuardCommand>(request) ||
      TryAs<snapshots::SnapshotCommand>(request) || TryAs<VolumeCommand>(request))
    return;
  const Result<Session> session = SessionOf(request);
  session ? Dispatch(*session, core::kOperatorLife, request) : Refuse(request, session.error());
}

Result<void> ControlConnection::Serve(const CallFrame& request, Command& command,
                                      const Responder& respond) {
  return std::visit([&](auto& op) { return this->Do(request, op, respond); }, command);
}

Result<void> ControlConnection::Serve(const CallFrame& request, InsideCommand& command,
                                      const Responder& respond) {
  return inside_.Do(std::move(command), LoadedSessionOf(request), respond);
}

Result<void> ControlConnection::Serve(const CallFrame& /*request*/, TemplateCommand& command,
                                      const Responder& respond) {
  return ServeTemplateCommand(broker_, std::move(command), errands_, respond);
}

Result<void> ControlConnection::Serve(const CallFrame& request, WebCommand& command,
                                      const Responder& respond) {
  BH_ASSIGN(const Session session, SessionOf(request));
  ServeWebCommand(broker_, session, command, *errands_, respond);
  return {};
}

Result<void> ControlConnection::Serve(const CallFrame& request, GuardCommand& command,
                                      const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  return ServeGuardCommand(*session, command, respond);
}

Result<void> ControlConnection::Serve(const CallFrame& request, VolumeCommand& command,
                                      const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  ServeVolumeCommand(broker_, session, command, respond);
  return {};
}

Result<void> ControlConnection::Serve(const CallFrame& request, snapshots::SnapshotCommand& command,
                                      const Responder& respond) {
  const Result<Session> session = LoadedSessionOf(request);
  const std::stop_source stop;
  const uint64_t errand =
      errands_->Begin([stop, waited = std::weak_ptr(session ? *session : nullptr)]() mutable {
        stop.request_stop();
        if (const auto present = waited.lock()) present->Notify();
      });
  const BackgroundTask::Ref chore(
      new BackgroundTask{broker_, respond, CallerOf(request), broker_.store().epoch(), stop},
      [errands = errands_, errand](const BackgroundTask* ended) {
        const std::unique_ptr<const BackgroundTask> owned(ended);
        errands->Finish(errand);
      });
  return ServeCopyCommand(chore, session, std::move(command));
}

void ControlConnection::OnClosed() {
  errands_->CancelAll();
  CallConnection::OnClosed();
}

Result<ControlConnection::Session> ControlConnection::SessionOf(const CallFrame& request) const {
  if (!request.session) return Error{Code::kInvalid, "the op is unknown, or needs a `session`"};
  return broker_.directory().Find(*request.session);
}

Result<ControlConnection::Session> ControlConnection::LoadedSessionOf(
    const CallFrame& request) const {
  BH_ASSIGN(Session session, SessionOf(request));
  if (session->view() == nullptr) return session->failure();
  return session;
}

Result<void> ControlConnection::Do(const CallFrame& request, Up& up, const Responder& respond) {
  return BringUp(broker_, std::move(up), CallerOf(request), respond, errands_);
}

Result<void> ControlConnection::Do(const CallFrame& request, Identify& /*identify*/,
                                   const Responder& respond) {
  BH_ASSIGN(const Session session, SessionOf(request));
  respond(Identify::Answer{session->record().Id(), session->record().created_at});
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& request, Start& /*start*/,
                                   const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  StartHeld(broker_, session, request.ClientName(), respond);
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& request, Down& down, const Responder& respond) {
  BH_ASSIGN(const Session session, SessionOf(request));
  const std::string why = down.why ? Excerpt(*down.why, 400) : "the operator stopped it";
  broker_.store().PrepareToErase();
  session->Stop(why, down.ok);
  session->Until([respond, waited = session.get()] {
    if (waited->IsAtRest()) respond.AfterSync(Down::Answer{waited->lives().TakeLeftovers()});
    return waited->IsAtRest();
  });
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& request, Remove& remove,
                                   const Responder& respond) {
  const Result<Session> session = SessionOf(request);
  if (session) {
    broker_.store().PrepareToErase();
    RemoveSession(broker_, *session, remove, respond);
  } else if (IsId(request.session.value_or(""))) {
    respond(Remove::Answer{});
  } else {
    return session.error();
  }
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& /*request*/, Prune& prune,
                                   const Responder& respond) {
  PruneSessions(broker_, prune, respond);
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& request, Ps& ps, const Responder& respond) {
  std::vector<Session> sessions;
  if (request.session) {
    BH_ASSIGN(sessions.emplace_back(), SessionOf(request));
  } else {
    for (const auto& [name, session] : broker_.directory().sessions()) sessions.push_back(session);
  }
  // It is sent when the last measurement lets go of it.
  const std::shared_ptr<Ps::Answer> answer(new Ps::Answer, [respond](const Ps::Answer* whole) {
    respond(*std::unique_ptr<const Ps::Answer>(whole));
  });
  answer->sessions.reserve(sessions.size());
  for (const Session& session : sessions) {
    SessionInfo& info = answer->sessions.emplace_back(session->Describe());
    if (ps.usage.value_or(false)) session->AddUsage({answer, &info});
  }
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& request, Logs& logs, const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  return ServeLogs(*session, logs, respond);
}

Result<void> ControlConnection::Do(const CallFrame& request, Events& events,
                                   const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  ServeEvents(*session, events, respond);
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& /*request*/, Progress& /*progress*/,
                                   const Responder& respond) {
  return errands_->AwaitProgress(respond);
}

Result<void> ControlConnection::SetPaused(const CallFrame& request,
                                          const std::optional<std::string>& agent, bool paused,
                                          const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  if (paused) BH_TRY(session->lives().CheckPause(agent));
  BH_TRY(paused ? session->Change(Pause{agent}) : session->Change(Resume{agent}));
  session->Until([respond, &lives = session->lives()] {
    const std::optional<Result<void>> changed = lives.TakeFreezeResult();
    if (changed) respond.AfterSync(*changed);
    return changed.has_value();
  });
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& request, Pause& pause,
                                   const Responder& respond) {
  return SetPaused(request, pause.agent, true, respond);
}

Result<void> ControlConnection::Do(const CallFrame& request, Resume& resume,
                                   const Responder& respond) {
  return SetPaused(request, resume.agent, false, respond);
}

Result<void> ControlConnection::Do(const CallFrame& request, Restart& restart,
                                   const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  return RestartAgent(broker_.directory(), session, restart, respond);
}

Result<void> ControlConnection::Do(const CallFrame& request, DeadList& list,
                                   const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  respond(session->Change(list));
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& request, DeadRetry& retry,
                                   const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  BH_TRY(session->Change(retry));
  respond.AfterSync(Empty{});
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& request, DeadDrop& drop,
                                   const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  BH_TRY(session->Change(drop));
  respond.AfterSync(Empty{});
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& /*request*/, BrokerStatus& /*status*/,
                                   const Responder& respond) {
  respond(broker_.Status());
  return {};
}

Result<void> ControlConnection::Do(const CallFrame& /*request*/, Shutdown& shutdown,
                                   const Responder& respond) {
  broker_.Shutdown(shutdown.leave_running.value_or(false), [respond] { respond(Empty{}); });
  return {};
}

}  // namespace bulkhead::control
