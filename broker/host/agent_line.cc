#include "broker/host/agent_line.h"

#include <algorithm>

#include "broker/host/hosted_session.h"

namespace bulkhead::host {
namespace {

bool IsFailedReply(const wire::Respond& reply) {
  return reply.error || reply.signal || reply.exit_code.value_or(0) != 0;
}

bool ReportsFailure(const wire::Command& command) {
  if (const auto* reply = std::get_if<wire::Respond>(&command)) return IsFailedReply(*reply);
  if (const auto* step = std::get_if<wire::Step>(&command)) {
    return !step->nack.empty() || std::ranges::any_of(step->reply, IsFailedReply);
  }
  return std::holds_alternative<wire::Nack>(command);
}

}  // namespace

AgentLine::AgentLine(Facilities& facilities, gate::Connection& connection,
                     std::weak_ptr<HostedSession> session, core::LifeId life)
    : Line(facilities, connection), session_(std::move(session)), life_(life) {}

void AgentLine::OnCall(const Request& request) {
  if (request.session) {
    return Refuse(request, {Code::kUnsupported, "an agent's socket is its session; name none"});
  }
  has_left_ = request.op == wire::Bye::kOp;
  if (const auto session = session_.lock()) Dispatch(session, life_, request);
}

RunningLife* AgentLine::Suspect() const {
  const auto session = session_.lock();
  RunningLife* const running = session ? session->lives().Find(life_) : nullptr;
  if (running == nullptr || !running->CanHitLimit() || session->core() == nullptr) return nullptr;
  return session->core()->IsAtWork(life_) ? running : nullptr;
}

bool AgentLine::Defers(const wire::Command& command) {
  if (is_inquiring_) return true;
  if (std::exchange(is_cleared_, false) || !ReportsFailure(command)) return false;
  RunningLife* const running = Suspect();
  if (running == nullptr) return false;
  is_inquiring_ = true;
  running->Inquire([this, alive = std::weak_ptr(alive_)](bool is_hit) {
    if (alive.expired()) return;
    if (is_hit) return connection().Abort();
    is_inquiring_ = false;
    is_cleared_ = true;
    RetryStalled();
  });
  return true;
}

void AgentLine::OnClosed() {
  RunningLife* const running = has_left_ ? nullptr : Suspect();
  if (running == nullptr) return Line::OnClosed();
  running->Inquire([weak = session_, life = life_, id = id()](bool is_hit) {
    const auto session = weak.lock();
    if (!session) return;
    session->Until([&owner = *session, life, id, is_hit] {
      if (is_hit && owner.lives().Find(life) != nullptr) return false;
      owner.ConnectionClosed(id);
      return true;
    });
  });
}

}  // namespace bulkhead::host
