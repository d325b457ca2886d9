#include "broker/sessions/call_connection.h"

#include "base/text.h"
#include "broker/artifacts/grants.h"
#include "protocol/wire/dispatch.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::sessions {
namespace {

// What one life, or the operator, may read and store, as the session's core has it.
class SessionGrants : public artifacts::CallerGrants {
 public:
  SessionGrants(const std::shared_ptr<HostedSession>& session, core::LifeId life, Store& store)
      : session_(session),
        folder_(session->record().folder),
        life_(life),
        store_(store),
        durable_(session->topology()->durability == topologies::Durability::kDisk) {}

  std::optional<artifacts::Artifact> Find(const std::string& ref) override {
    const core::SessionView* core = View();
    const auto stored = core == nullptr ? std::nullopt : core->FindGranted(life_, ref);
    if (!stored) return std::nullopt;
    return artifacts::Artifact{ref, stored->kind, stored->size, stored->cost};
  }

  Task<Result<void>> Record(artifacts::Artifact artifact) override {
    const auto session = session_.lock();
    if (!session) co_return Error{Code::kNotFound, "the session was removed"};
    BH_CO_TRY(session->Change(
        core::AddArtifact{life_, artifact.ref, {artifact.size, artifact.kind, artifact.cost}}));
    if (durable_) co_return co_await store_.Sync();
    co_return {};
  }

  uint64_t Room() override {
    const core::SessionView* core = View();
    return core == nullptr ? UINT64_MAX : core->ArtifactRoom();  // Record says what is wrong.
  }

  std::string session() const override { return folder_; }
  bool durable() const override { return durable_; }

  bool sandboxed() const override {
    const auto session = session_.lock();
    const topologies::Agent* agent =
        session ? session->lives().table().DeclarationOf(life_) : nullptr;
    return agent != nullptr && agent->sandbox != topologies::SandboxKind::kLocal &&
           !agent->external;
  }

 private:
  const core::SessionView* View() const {
    const auto session = session_.lock();
    return session ? session->view() : nullptr;
  }

  std::weak_ptr<HostedSession> session_;
  std::string folder_;
  core::LifeId life_;
  Store& store_;
  bool durable_;
};

}  // namespace

std::optional<std::string> CallFrame::ClientName() const {
  if (!client || client->packed() == "\xc0") return std::nullopt;  // MessagePack's nil.
  return client->is_text() ? std::string(*client->bytes()) : Hex(client->packed());
}

CallConnection::CallConnection(const CallServices& services, gate::Connection& connection)
    : services_(services),
      connection_(connection),
      id_(services.connections.Add(connection)),
      process_(connection.peer()) {}

CallConnection::~CallConnection() { services_.connections.Remove(id_); }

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

void CallConnection::Dispatch(const std::shared_ptr<HostedSession>& session, core::LifeId life,
                              const CallFrame& request) {
  if (artifacts::IsArtifactOp(request.op)) return DispatchArtifactOp(session, life, request);
  auto command =
      wire::DecodeCall<wire::AgentCall>(request.op, request.frame, services_.limits.nesting);
  if (!command) {
    return Refuse(request, wire::UnknownOp<wire::AgentCall>(request.op));
  }
  if (!*command) return Refuse(request, command->error());
  if (Defers(**command)) {
    stalled_ = request.frame;
    return;
  }
  if (turn_ && turn_->session() != session) CommitEarlierCalls();
  if (session->view() == nullptr) {
    return session->awaits_store() && StoreOutage::Postpones(**command)
               ? Stall(request, wire::TimeoutOf(**command))
               : Refuse(request, session->failure());
  }
  if (!turn_) {
    turn_.emplace(session);
    if (session->NoteCaller(id_)) sessions_.push_back(session);
  }
  const std::optional<std::string> client = request.ClientName();
  turn_->Apply({id_, life, process_, *request.id, client, request.done, request.quiet,
                std::move(**command), request.frame.size()});
}

void CallConnection::DispatchArtifactOp(const std::shared_ptr<HostedSession>& session,
                                        core::LifeId life, const CallFrame& request) {
  CommitEarlierCalls();
  if (session->view() == nullptr) return Refuse(request, session->failure());
  if (!transfers_) {
    transfers_ = std::make_unique<artifacts::ArtifactConnection>(services_.artifacts,
                                                                 [this] { connection_.Resume(); });
  }
  if (sandbox::Box* const sender = session->lives().BoxOf(life))
    sender->NoteUpload(request.frame.size());
  transfers_->Handle(request.op, request.id, request.frame,
                     std::make_shared<SessionGrants>(session, life, services_.store),
                     [this, quiet = request.quiet](const std::string& answer, bool ok) {
                       if (ok && quiet) return;
                       connection_.Send(answer);
                       connection_.Flush();
                     });
}

void CallConnection::Stall(const CallFrame& request, std::optional<Duration> patience) {
  if (patience && is_overdue_) return Refuse(request, *services_.store.failure());
  stalled_ = request.frame;
  retries_.Spawn(RetryAfter(services_.outage.AwaitEnd(), /*is_last_try=*/false));
  if (patience) retries_.Spawn(RetryAfter(services_.loop.Sleep(*patience), /*is_last_try=*/true));
}

Task<> CallConnection::RetryAfter(Task<> wait, bool is_last_try) {
  co_await wait;
  retries_.Cancel();  // Whichever wait ends first ends the other.
  is_overdue_ = is_last_try;
  RetryStalled();
  is_overdue_ = false;
}

void CallConnection::RetryStalled() {
  OnFrame(*std::exchange(stalled_, std::nullopt));
  CommitEarlierCalls();
  connection_.Flush();
}

void CallConnection::OnClosed() {
  CommitEarlierCalls();
  for (const auto& weak : sessions_) {
    if (const auto session = weak.lock()) session->CloseConnection(id_);
  }
}

}  // namespace bulkhead::sessions
