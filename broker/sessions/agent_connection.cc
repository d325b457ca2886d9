#include "broker/sessions/agent_connection.h"

#include <algorithm>

#include "broker/sandboxes/local/interruption.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/shutdown_grace.h"

namespace bulkhead::sessions {
namespace {

constexpr Duration kShutdownCheck{20};

// That the work on a message failed.
struct FailureReport {
  wire::MessageId message;
  bool by_stop_signal = false;
};

std::vector<FailureReport> FailuresIn(const wire::Command& command) {
  std::vector<FailureReport> failures;
  const auto add = [&](const auto& report) {
    failures.push_back({report.message, EndedByStopSignal(report.exit_code, report.signal)});
  };
  const auto add_if_failed = [&](const wire::Respond& reply) {
    if (reply.error || reply.signal || reply.exit_code.value_or(0) != 0) add(reply);
  };
  if (const auto* nack = std::get_if<wire::Nack>(&command)) add(*nack);
  if (const auto* reply = std::get_if<wire::Respond>(&command)) add_if_failed(*reply);
  if (const auto* step = std::get_if<wire::Step>(&command)) {
    std::ranges::for_each(step->nack, add);
    std::ranges::for_each(step->reply, add_if_failed);
  }
  return failures;
}

}  // namespace

AgentConnection::AgentConnection(Facilities& facilities, gate::Connection& connection,
                                 std::weak_ptr<HostedSession> session, core::LifeId life)
    : CallConnection(facilities, connection), session_(std::move(session)), life_(life) {}

void AgentConnection::OnCall(const CallFrame& request) {
  if (request.session) {
    return Refuse(request, {Code::kUnsupported, "an agent's socket is its session; name none"});
  }
  has_left_ = request.op == wire::Bye::kOp;
  if (const auto session = session_.lock()) Dispatch(session, life_, request);
}

RunningLife* AgentConnection::Worker() const {
  const auto session = session_.lock();
  if (!session || session->core() == nullptr || !session->core()->IsAtWork(life_)) return nullptr;
  return session->lives().Find(life_);
}

RunningLife* AgentConnection::LifeToCheck() const {
  RunningLife* const running = Worker();
  return running != nullptr && running->CanHitLimit() ? running : nullptr;
}

bool AgentConnection::DefersForShutdown(const wire::Command& command) {
  const RunningLife* const running = Worker();
  if (running == nullptr) return false;
  const bool is_bye = std::holds_alternative<wire::Bye>(command);
  if (is_bye && !session_.lock()->core()->IsHolding(id())) return false;
  if (running->IsInterrupted()) {
    AwaitShutdown({});
  } else if (!has_waited_ &&
             std::ranges::any_of(FailuresIn(command), &FailureReport::by_stop_signal)) {
    AwaitShutdown(kGraceAfterSignal);
  }
  return is_inquiring_;
}

void AgentConnection::AwaitShutdown(Duration left) {
  is_inquiring_ = true;
  shutdown_check_.Set(kShutdownCheck, [this, left = left - kShutdownCheck] {
    const RunningLife* const running = Worker();
    if (running != nullptr && running->IsInterrupted()) return connection().Abort();
    if (running != nullptr && !running->has_ended() && left > Duration())
      return AwaitShutdown(left);
    is_inquiring_ = false;
    has_waited_ = true;
    RetryStalled();
  });
}

// The report then finds its message gone, which every client takes in its stride.
void AgentConnection::ReturnIfHostIsShort(const wire::Command& command) {
  if (Worker() == nullptr || RunningLife::LifeOfRemote(process())) return;
  const std::optional<std::string> lacking = facilities().shortages.BehindFailedProgram();
  if (!lacking) return;
  const auto session = session_.lock();
  for (const FailureReport& failure : FailuresIn(command)) {
    session->core()->ReturnForShortage(life_, failure.message, *lacking, Now());
  }
}

bool AgentConnection::Defers(const wire::Command& command) {
  if (is_inquiring_) return true;
  if (std::holds_alternative<wire::Bye>(command)) return DefersForShutdown(command);
  if (FailuresIn(command).empty()) return false;
  if (DefersForShutdown(command)) return true;
  if (std::exchange(is_cleared_, false) || LifeToCheck() == nullptr) {
    has_waited_ = false;
    ReturnIfHostIsShort(command);
    return false;
  }
  RunningLife* const running = LifeToCheck();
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

// Whether a holder may have died with its whole life, whose end is then to say whose fault it is.
bool AgentConnection::ClosesLater() {
  const RunningLife* const running = Worker();
  return running != nullptr && session_.lock()->core()->IsHolding(id()) &&
         ((process().pid > 0 && sandbox::IsExitingOrGone(process())) || running->IsInterrupted());
}

void AgentConnection::OnClosed() {
  const bool is_later = ClosesLater();
  RunningLife* const suspect = has_left_ ? nullptr : LifeToCheck();
  if (suspect == nullptr && !is_later) return CallConnection::OnClosed();
  session_.lock()->core()->DropWaitingCalls(id());
  const auto close = [weak = session_, life = life_, id = id()](bool is_hit) {
    const auto session = weak.lock();
    if (!session) return;
    session->Until([&owner = *session, life, id, is_hit] {
      const RunningLife* const running = owner.lives().Find(life);
      if (running != nullptr && (is_hit || running->IsEnding())) return false;
      owner.ConnectionClosed(id);
      return true;
    });
  };
  const auto close_after_grace = [close, is_later, &loop = facilities().loop](bool is_hit) {
    if (!is_later) return close(is_hit);
    const auto timer = std::make_shared<Timer>(loop);
    timer->Set(kGraceAfterExit, [timer, close, is_hit] { close(is_hit); });
  };
  suspect != nullptr ? suspect->Inquire(close_after_grace) : close_after_grace(false);
}

}  // namespace bulkhead::sessions
