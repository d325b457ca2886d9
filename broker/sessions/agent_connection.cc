#include "broker/sessions/agent_connection.h"

#include <algorithm>

#include "base/process.h"
#include "broker/sessions/shutdown_grace.h"

namespace bulkhead::sessions {
namespace {

constexpr Duration kShutdownCheck{20};

// A client's word that its work on a message failed.
struct FailureReport {
  wire::MessageId message;
  bool by_stop_signal = false;
};

std::vector<FailureReport> FailuresIn(const wire::AgentCall& command) {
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

bool CanHitLimit(HostedSession& session, core::LifeId life) {
  const sandbox::Box* const box = session.lives().BoxOf(life);
  return box != nullptr && box->abilities().can_hit_limit &&
         !session.lives().table().IsBeingKilled(life);
}

Promise<bool> HasHitLimit(HostedSession& session, core::LifeId life) {
  return CanHitLimit(session, life) ? session.lives().BoxOf(life)->CheckLimits() : Supplied(false);
}

// After a client has died: returns once its life is known to go on, or else has ended.
Task<> AwaitFateOfLife(Loop& loop, HostedSession& session, core::LifeId life, bool checks_limits,
                       bool has_grace) {
  bool is_hit = false;
  if (checks_limits) is_hit = co_await HasHitLimit(session, life);
  if (has_grace) co_await loop.Sleep(kGraceAfterExit);
  while (const sandbox::Box* const box = session.lives().BoxOf(life)) {
    if (!is_hit && !box->is_ending() && !box->IsInterrupted()) break;
    co_await session.AwaitLivesChange();
  }
}

}  // namespace

AgentConnection::AgentConnection(const CallServices& services, Shortages& shortages,
                                 gate::Connection& connection, std::weak_ptr<HostedSession> session,
                                 core::LifeId life)
    : CallConnection(services, connection),
      loop_(services.loop),
      shortages_(shortages),
      session_(std::move(session)),
      life_(life) {}

void AgentConnection::OnCall(const CallFrame& request) {
  if (request.session) {
    return Refuse(request, {Code::kUnsupported, "an agent's socket is its session; name none"});
  }
  has_left_ = request.op == wire::Bye::kOp;
  if (const auto session = session_.lock()) Dispatch(session, life_, request);
}

sandbox::Box* AgentConnection::Worker() const {
  const auto session = session_.lock();
  if (!session || session->view() == nullptr || !session->view()->IsAtWork(life_)) return nullptr;
  return session->lives().BoxOf(life_);
}

// Only while there is a Worker.
bool AgentConnection::IsHolding() const { return session_.lock()->view()->IsHolding(id()); }

bool AgentConnection::Defers(const wire::AgentCall& command) {
  const bool is_bye = std::holds_alternative<wire::Bye>(command);
  const std::vector<FailureReport> failures = FailuresIn(command);
  if (!is_bye && failures.empty()) return false;
  const bool is_checked = std::exchange(is_checked_, false);
  const sandbox::Box* const worker = Worker();
  if (worker == nullptr || (is_bye && !IsHolding())) return false;

  std::optional<Duration> shutdown_grace;
  if (worker->IsInterrupted()) {
    shutdown_grace = Duration();
  } else if (!is_checked && std::ranges::any_of(failures, &FailureReport::by_stop_signal)) {
    shutdown_grace = kGraceAfterSignal;
  }
  if (shutdown_grace || (!is_bye && !is_checked && CanHitLimit(*session_.lock(), life_))) {
    tasks_.Spawn(CheckCause(shutdown_grace, /*checks_limits=*/!is_bye));
    return true;
  }
  if (!is_bye) ReturnIfHostIsShort(command);
  return false;
}

// Lets the deferred call go on, or drops it with the connection if the life is ending anyway.
Task<> AgentConnection::CheckCause(std::optional<Duration> shutdown_grace, bool checks_limits) {
  co_await loop_.Yield();  // Until the call has been put aside.
  bool is_ending = false;
  if (shutdown_grace) is_ending = co_await IsShutDownWithin(*shutdown_grace);
  if (!is_ending && checks_limits && Worker() != nullptr) {
    const Promise<bool> is_hit = HasHitLimit(*session_.lock(), life_);
    is_ending = co_await is_hit;
  }
  is_checked_ = true;
  is_ending ? connection().Abort() : RetryStalled();
}

Task<bool> AgentConnection::IsShutDownWithin(Duration grace) {
  while (true) {
    co_await loop_.Sleep(kShutdownCheck);
    grace -= kShutdownCheck;
    const sandbox::Box* const worker = Worker();
    if (worker == nullptr) co_return false;
    if (worker->IsInterrupted()) co_return true;
    if (session_.lock()->lives().IsDraining(life_) || grace <= Duration()) co_return false;
  }
}

// The failure report then finds its message gone, which every client takes in its stride.
void AgentConnection::ReturnIfHostIsShort(const wire::AgentCall& command) {
  if (IsRemote(process())) return;
  const std::optional<std::string> lacking = shortages_.BehindFailedProgram();
  if (!lacking) return;
  for (const FailureReport& failure : FailuresIn(command)) {
    (void)session_.lock()->ChangeSoon(core::ReturnForShortage{life_, failure.message, *lacking});
  }
}

void AgentConnection::OnClosed() {
  const sandbox::Box* const worker = Worker();
  if (worker == nullptr) return CallConnection::OnClosed();
  const bool checks_limits = !has_left_ && CanHitLimit(*session_.lock(), life_);
  // A holder may have died with its whole life, whose end is then to say whose fault that is.
  const bool has_grace =
      IsHolding() && ((process().pid > 0 && IsExitingOrGone(process())) || worker->IsInterrupted());
  if (!checks_limits && !has_grace) return CallConnection::OnClosed();
  const std::shared_ptr<HostedSession> session = session_.lock();
  session->CloseConnectionAfter(id(),
                                AwaitFateOfLife(loop_, *session, life_, checks_limits, has_grace));
}

}  // namespace bulkhead::sessions
