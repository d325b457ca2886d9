#include "broker/sessions/call_connection.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/session_grants.h"
#include "protocol/wire/dispatch.h"

namespace bulkhead::sessions {
namespace {

// Whether its caller should hear at once that the disk takes nothing. Any other call waits for the
// store instead, so that a full disk neither ends workers nor costs them their results.
bool AddsSomethingNew(const wire::Command& command) {
  if (const auto* step = std::get_if<wire::Step>(&command)) {
    return step->ack.empty() && step->nack.empty() && step->reply.empty() &&
           std::none_of(step->send.begin(), step->send.end(),
                        [](const auto& send) { return send.forwards.has_value(); });
  }
  return std::holds_alternative<wire::Send>(command) ||
         std::holds_alternative<wire::Ask>(command) ||
         std::holds_alternative<wire::BoardSet>(command);
}

}  // namespace

std::optional<std::string> CallFrame::ClientName() const {
  if (!client || client->packed() == "\xc0") return std::nullopt;
  return client->is_text() ? std::string(*client->bytes()) : Hex(client->packed());
}

CallConnection::CallConnection(Facilities& facilities, gate::Connection& connection)
    : facilities_(facilities),
      connection_(connection),
      id_{++facilities.lines_opened},
      process_(connection.peer()) {
  facilities_.lines[id_] = this;
}

CallConnection::~CallConnection() { facilities_.lines.erase(id_); }

bool CallConnection::IsBusy() const { return stalled_ || (transfers_ && transfers_->busy()); }

void CallConnection::OnFrame(std::string_view frame) {
  CallFrame request{.frame = frame};
  wire::Decoder decoder(frame, {});
  if (!decoder.Read(request)) return Refuse(request, decoder.error());
  if (!decoder.at_end())
    return Refuse(request, {Code::kInvalid, "a frame is one map, and no more"});
  if (!request.id)
    return Refuse(request, {Code::kInvalid, "a call needs a whole number as its `id`"});
  OnCall(request);
}

void CallConnection::Refuse(const CallFrame& request, const Error& error) {
  CommitEarlierCalls();
  connection_.Send(wire::EncodeFailure(request.id, error));
}

void CallConnection::CommitEarlierCalls() {
  if (const auto session = std::exchange(uncommitted_, nullptr)) session->Commit();
}

void CallConnection::Dispatch(const std::shared_ptr<HostedSession>& session, core::LifeId life,
                              const CallFrame& request) {
  if (artifacts::IsArtifactOp(request.op)) return DispatchArtifactOp(session, life, request);
  auto command =
      wire::DecodeCall<wire::Command>(request.op, request.frame, facilities_.config.limits.nesting);
  if (!command) {
    return Refuse(request, Fail(Code::kUnsupported, "unknown op \"{}\"{}", Excerpt(request.op),
                                DidYouMean(request.op, wire::OpNames<wire::Command>())));
  }
  if (!*command) return Refuse(request, command->error());
  if (Defers(**command)) return Stall(request, std::nullopt);
  if (uncommitted_ != session) CommitEarlierCalls();
  core::Session* core = session->core();
  if (core == nullptr) {
    if (!facilities_.store.failure() || AddsSomethingNew(**command)) {
      return Refuse(request, session->failure());
    }
    return Stall(request, wire::TimeoutOf(**command));
  }
  if (uncommitted_ != session) {
    uncommitted_ = session;
    if (session->NoteCaller(id_)) sessions_.push_back(session);
  }
  const std::optional<std::string> client = request.ClientName();
  core->Apply({id_, life, process_, *request.id, client, request.done, request.quiet,
               std::move(**command), request.frame.size()},
              Now());
  if (core->IsBackedUp()) CommitEarlierCalls();
}

void CallConnection::DispatchArtifactOp(const std::shared_ptr<HostedSession>& session,
                                        core::LifeId life, const CallFrame& request) {
  CommitEarlierCalls();
  if (session->core() == nullptr) return Refuse(request, session->failure());
  if (!transfers_) {
    transfers_ = std::make_unique<artifacts::ArtifactConnection>(facilities_.artifacts,
                                                                 [this] { connection_.Resume(); });
  }
  if (RunningLife* const sender = session->lives().Find(life))
    sender->NoteUpload(request.frame.size());
  transfers_->Handle(request.op, request.id, request.frame,
                     GrantsOf(session, life, facilities_.store),
                     [this, quiet = request.quiet](const std::string& answer, bool ok) {
                       if (ok && quiet) return;
                       connection_.Send(answer);
                       connection_.Flush();
                     });
}

void CallConnection::Stall(const CallFrame& request, std::optional<Duration> patience) {
  if (patience && is_overdue_) return Refuse(request, *facilities_.store.failure());
  stalled_ = request.frame;
  if (!patience) return;
  patience_.emplace(facilities_.loop).Set(*patience, [this] {
    is_overdue_ = true;
    OnFrame(*std::exchange(stalled_, std::nullopt));
    is_overdue_ = false;
    CommitEarlierCalls();
    connection_.Flush();
  });
}

void CallConnection::RetryStalled() {
  if (!stalled_) return;
  patience_.reset();
  OnFrame(*std::exchange(stalled_, std::nullopt));
  CommitEarlierCalls();
  connection_.Flush();
}

void CallConnection::OnClosed() {
  for (const auto& weak : sessions_) {
    if (const auto session = weak.lock()) session->ConnectionClosed(id_);
  }
}

}  // namespace bulkhead::sessions
