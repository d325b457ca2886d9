#include "broker/control/control_line.h"

#include "agentlink/wire/dispatch.h"
#include "base/format.h"
#include "broker/control/following.h"
#include "broker/control/starting.h"

namespace bulkhead::control {
namespace {

using host::Request;

// How long a call waits for a store that has failed to be opened again.
constexpr Duration kPatience = std::chrono::seconds(3);

// These work without the store, so that the operator can see what is wrong and end it.
bool NeedsStore(const Command& command) {
  return !std::holds_alternative<BrokerStatus>(command) &&
         !std::holds_alternative<Shutdown>(command) && !std::holds_alternative<ExecRead>(command) &&
         !std::holds_alternative<ExecWrite>(command);
}

bool Follows(const Command& command) {
  return std::visit(
      [](const auto& op) {
        if constexpr (requires { op.follow; }) return op.follow.value_or(false);
        return false;
      },
      command);
}

}  // namespace

void ControlLine::OnCall(const Request& request) {
  auto command =
      wire::DecodeCall<Command>(request.op, request.frame, facilities().config.limits.nesting);
  if (!command) {
    const Result<Session> session = SessionOf(request);
    return session ? Dispatch(*session, core::kOperatorLife, request)
                   : Refuse(request, session.error());
  }
  if (!*command) return Refuse(request, command->error());
  CommitEarlierCalls();
  if (facilities().store.failure() && NeedsStore(**command)) {
    return Stall(request, Follows(**command) ? std::nullopt : std::optional(kPatience));
  }
  const Responder respond(connection(), facilities().store, *request.id, request.quiet);
  const Result<void> taken =
      std::visit([&](auto& op) { return this->Do(request, op, respond); }, **command);
  if (!taken) respond(taken.error());
}

void ControlLine::OnClosed() {
  for (const auto& weak : *held_) {
    const Session session = weak.lock();
    if (session && session->core() != nullptr && session->core()->is_held()) {
      session->Stop("the command that was starting it ended");
    }
  }
  Line::OnClosed();
}

Result<ControlLine::Session> ControlLine::SessionOf(const Request& request) const {
  if (request.session) return broker_.directory().Find(*request.session);
  return Error{Code::kInvalid, "the op is unknown, or needs a `session`"};
}

Result<ControlLine::Session> ControlLine::LoadedSessionOf(const Request& request) const {
  BH_ASSIGN(Session session, SessionOf(request));
  if (session->core() == nullptr) return session->failure();
  return session;
}

Result<void> ControlLine::Do(const Request& request, Up& up, const Responder& respond) {
  const std::optional<std::string> client = request.ClientName();
  return BringUp(broker_, std::move(up), client ? Format("{}/{}", *client, *request.id) : "",
                 respond, [held = held_](const Session& session) { held->push_back(session); });
}

Result<void> ControlLine::Do(const Request& request, Start& /*start*/, const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  StartHeld(broker_, session, respond);
  return {};
}

Result<void> ControlLine::Do(const Request& request, Down& /*down*/, const Responder& respond) {
  BH_ASSIGN(const Session session, SessionOf(request));
  session->Stop("the operator stopped it");
  session->Until([respond, waited = session.get()] {
    if (waited->IsAtRest()) respond.AfterSync(Empty{});
    return waited->IsAtRest();
  });
  return {};
}

Result<void> ControlLine::Do(const Request& request, Remove& /*remove*/, const Responder& respond) {
  BH_ASSIGN(const Session session, SessionOf(request));
  // An `up` that waits for this session's agents to start has the name until they have ended.
  session->Stop("it is being removed");
  host::Directory& directory = broker_.directory();
  directory.WithClaim(
      session->name(), [&directory, session, respond](host::Directory::Claim claim) {
        const Result<Session> present = directory.Find(session->name());
        if (!present || *present != session) return respond(Empty{});
        directory.Remove(session,
                         [respond, claim = std::move(claim)](const auto& done) { respond(done); });
      });
  return {};
}

Result<void> ControlLine::Do(const Request& /*request*/, Prune& /*prune*/,
                             const Responder& respond) {
  struct Progress {
    size_t left = 1;
    Result<Prune::Answer> answer = Prune::Answer{};
  };
  const auto progress = std::make_shared<Progress>();
  host::Directory& directory = broker_.directory();
  for (const auto& [name, session] : std::map(directory.sessions())) {
    if (session->is_running() || directory.IsClaimed(name)) continue;
    ++progress->left;
    directory.WithClaim(name, [&, session = session](host::Directory::Claim claim) {
      directory.Remove(session,
                       [progress, respond, session, claim = std::move(claim)](const auto& done) {
                         if (!done) progress->answer = done.error();
                         if (progress->answer) progress->answer->removed.push_back(session->name());
                         if (--progress->left == 0) respond(progress->answer);
                       });
    });
  }
  if (--progress->left == 0) respond(progress->answer);
  return {};
}

Result<void> ControlLine::Do(const Request& request, Ps& /*ps*/, const Responder& respond) {
  Ps::Answer answer;
  if (request.session) {
    BH_ASSIGN(const Session session, SessionOf(request));
    answer.sessions.push_back(session->Describe());
  } else {
    for (const auto& [name, session] : broker_.directory().sessions()) {
      answer.sessions.push_back(session->Describe());
    }
  }
  respond(answer);
  return {};
}

Result<void> ControlLine::Do(const Request& request, Logs& logs, const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  return ServeLogs(*session, logs, respond);
}

Result<void> ControlLine::Do(const Request& request, Events& events, const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  ServeEvents(*session, events, respond);
  return {};
}

Result<void> ControlLine::Do(const Request& request, Exec& exec, const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  respond(execs_.Start(session, exec));
  return {};
}

Result<void> ControlLine::Do(const Request& /*request*/, ExecWrite& write,
                             const Responder& respond) {
  return execs_.Write(std::move(write), respond);
}

Result<void> ControlLine::Do(const Request& /*request*/, ExecRead& read, const Responder& respond) {
  return execs_.Read(read, respond);
}

Result<void> ControlLine::Do(const Request& request, DeadList& list, const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  BH_ASSIGN(auto letters, session->core()->DeadLetters(list.after));
  respond(DeadList::Answer{std::move(letters)});
  return {};
}

Result<void> ControlLine::Do(const Request& request, DeadRetry& retry, const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  BH_TRY(session->core()->RetryDeadLetter(retry.message, Now()));
  session->Commit();
  respond.AfterSync(Empty{});
  return {};
}

Result<void> ControlLine::Do(const Request& request, DeadDrop& drop, const Responder& respond) {
  BH_ASSIGN(const Session session, LoadedSessionOf(request));
  BH_TRY(session->core()->DropDeadLetter(drop.message, Now()));
  session->Commit();
  respond.AfterSync(Empty{});
  return {};
}

Result<void> ControlLine::Do(const Request& /*request*/, BrokerStatus& /*status*/,
                             const Responder& respond) {
  respond(broker_.Status());
  return {};
}

Result<void> ControlLine::Do(const Request& /*request*/, Shutdown& shutdown,
                             const Responder& respond) {
  broker_.Shutdown(shutdown.leave_running.value_or(false), [respond] { respond(Empty{}); });
  return {};
}

}  // namespace bulkhead::control
