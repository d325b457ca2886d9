#include "broker/sessions/running_sandbox.h"

#include <utility>

#include "base/format.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/log.h"
#include "broker/sessions/shutdown_grace.h"

namespace bulkhead::sessions {
namespace {

using sandbox::Cause;

constexpr Duration kVisitorCheck{100};

ProcessId RemoteProcess(core::LifeId life, uint32_t caller) {
  return {-static_cast<int32_t>(caller & INT32_MAX), static_cast<uint64_t>(life)};
}

core::LifeOutcome OutcomeOf(const sandbox::Ending& ending) {
  core::LifeOutcome outcome{.how = ending.Describe(), .lost = ending.cause == Cause::kLost};
  if (ending.cause == Cause::kExited) outcome.exit_code = ending.number;
  if (ending.cause == Cause::kSignalled) outcome.signal = ending.number;
  if (ending.cause == Cause::kMemory) outcome.limit = wire::Ended::kMemory;
  if (ending.cause == Cause::kProcesses) outcome.limit = wire::Ended::kProcesses;
  if (ending.cause == Cause::kDisk) outcome.limit = wire::Ended::kDisk;
  if (ending.cause == Cause::kInterrupted) outcome.interrupted = true;
  if (ending.cause == Cause::kNoSandbox) outcome.no_sandbox = true;
  return outcome;
}

}  // namespace

RunningSandbox::RunningSandbox(const LifeServices& services, HostedSession& session,
                               core::SandboxOrder order)
    : services_(services), session_(session), order_(std::move(order)) {}

sandbox::BoxEvents RunningSandbox::Events() {
  sandbox::BoxEvents events;
  events.started = [this] { session_.lives().Apply(core::BoxStarted{life_}); };
  events.ended = [this](const sandbox::Ending& ending) { finishing_.Spawn(Finish(ending)); };
  events.pause_settled = [this](const Result<void>& result) { ReportSettled(result); };
  events.connected = [this](uint16_t port, Fd socket) {
    if (gateway_) gateway_->Accept(port, std::move(socket));
  };
  events.calling = [this](uint32_t caller, Fd socket) {
    if (listener_) listener_->Admit(std::move(socket), RemoteProcess(life_, caller));
  };
  events.departed = [this](uint32_t caller) {
    (void)session_.Change(core::EndProcess{RemoteProcess(life_, caller)});
  };
  events.is_busy = [this] { return IsBusy(); };
  events.idle = [this] {
    if (!IsBusy()) session_.lives().Apply(core::BoxIdled{life_});
  };
  if (core::IsVisit(life_)) return events;
  events.agent_ended = [this](const sandbox::Ending& ending) { return GraceAfter(ending); };
  events.fills_disk = [this] { (void)session_.Change(core::PauseForDisk{life_}); };
  return events;
}

void RunningSandbox::Kill() {
  // A call that waits for a closed store would hold up the life's end until the disk has room.
  if (listener_ && session_.view() == nullptr) listener_->AbortConnections();
  if (box_) box_->Kill();
}

void RunningSandbox::SetFrozen(bool frozen) {
  box_->SetPaused(frozen);
  if (!box_->is_settling()) ReportSettled({});
}

void RunningSandbox::ReportSettled(const Result<void>& result) {
  core::BoxSettled settled{.life = life_, .is_frozen = box_->is_paused()};
  if (!result) {
    const Error& error = result.error();
    settled.result = Fail(error.code, "{}: {}", order_.place.instance, error.message);
    LogError(settled.result.error().message);
  }
  session_.lives().Apply(std::move(settled));
}

void RunningSandbox::WatchVisitors() {
  visitor_check_.Set(kVisitorCheck, [this] {
    if (box_->visitors() + box_->detached() > 0) return WatchVisitors();
    session_.lives().Apply(core::BoxVacated{life_});
  });
}

bool RunningSandbox::IsBusy() {
  const core::SessionView* view = session_.view();
  if (view == nullptr) return true;
  const egress::Traffic traffic = gateway_ ? gateway_->traffic() : egress::Traffic{};
  const uint64_t activity = view->MessagesOf(life_) + traffic.bytes_in + traffic.bytes_out;
  const bool may_compute = !box_->abilities().measures_cpu && !view->IsWaiting(life_);
  return std::exchange(activity_, activity) != activity || view->IsAtWork(life_) ||
         traffic.busy > 0 || box_->visitors() > 0 || may_compute;
}

Duration RunningSandbox::GraceAfter(const sandbox::Ending& ending) {
  const core::LifeOutcome outcome = OutcomeOf(ending);
  if (EndedByStopSignal(outcome.exit_code, outcome.signal)) return kGraceAfterSignal;
  // The agent's own processes are dead by now, so it cannot be the cause of a shortage.
  if (outcome.exit_code.value_or(0) != 0 || outcome.signal == SIGABRT) {
    shortage_ = services_.shortages.BehindFailedProgram();
  }
  const bool is_at_stake = session_.view() != nullptr && session_.view()->HasMailAtStake(life_);
  return outcome.exit_code && is_at_stake && !shortage_ ? kGraceAfterExit : Duration();
}

std::optional<std::string> RunningSandbox::ShortageBehind(const sandbox::Ending& ending) {
  if (sandbox::IsLimit(ending.cause) || ending.cause == Cause::kInterrupted) return std::nullopt;
  const bool never_started = ending.cause == Cause::kNoSandbox || ending.cause == Cause::kNoProgram;
  // A supervisor that claims so while the life holds a message is lying.
  const bool is_at_work = session_.view() != nullptr && session_.view()->IsAtWork(life_);
  return never_started && !is_at_work ? services_.shortages.BehindFailedStart(ending) : shortage_;
}

Task<> RunningSandbox::Finish(sandbox::Ending ending) {
  const std::string& instance = order_.place.instance;
  if (ending.lost_files) {
    const std::string text = "the changes to its files were not kept: " + *ending.lost_files;
    LogError(Format("{}: {}: {}", session_.name(), instance, text));
    session_.lives().LogOf(instance)->Append(static_cast<uint64_t>(life_),
                                             sandbox::StdStream::kStderr, Now(), 0,
                                             Format("bulkhead: {}\n", text));
  }
  if (ending.cause == Cause::kNoSandbox && core::IsVisit(life_)) {
    LogError(Format("{}: {} {}", session_.name(), instance, ending.Describe()));
  }
  if (gateway_) gateway_->CloseAll();
  visitor_check_.Cancel();
  Charge(ending.cpu_seconds);
  if (listener_) {
    const Promise<> drained;
    listener_->Drain(drained);
    if (session_.lives().table().IsBeingKilled(life_)) Kill();  // The drain has admitted more.
    co_await drained;
  }
  core::BoxEnded ended{life_, OutcomeOf(ending), ending.cause == Cause::kNeverRan, ending.refusal};
  ended.outcome.shortage = ShortageBehind(ending);
  session_.lives().Apply(std::move(ended));  // This may destroy the RunningSandbox.
}

void RunningSandbox::MeterCpu() {
  if (box_ && metering_.empty() && !core::IsVisit(life_)) metering_.Spawn(MeasureAndCharge());
}

Task<> RunningSandbox::MeasureAndCharge() {
  const sandbox::BoxUsage usage = co_await box_->MeasureCpu();
  Charge(usage.cpu_seconds);
}

void RunningSandbox::Charge(std::optional<double> cpu_seconds) {
  if (!cpu_seconds || session_.view() == nullptr || !session_.view()->HasBudget()) return;
  const std::chrono::duration<double> total(*cpu_seconds);
  (void)session_.ChangeSoon(core::ChargeCpu{life_, std::chrono::round<Duration>(total)});
}

void RunningSandbox::Describe(core::AgentInfo& info) const {
  if (!box_) return;
  const sandbox::BoxStatus status = box_->status();
  info.pid = status.pid;
  info.box = status.name;
  if (status.name || info.fallback) info.sandbox = status.kind;
  if (status.rented_for)
    info.box_seconds = std::chrono::duration<double>(*status.rented_for).count();
  if (!gateway_) return;
  const egress::Traffic traffic = gateway_->traffic();
  info.net_out = traffic.bytes_out;
  info.net_in = traffic.bytes_in;
  if (traffic.busy > 0 && !info.waits_for) info.waits_for = "a service";
}

void RunningSandbox::AddTimeTo(BoxTime& box_time) const {
  const std::optional<Duration> time = box_ ? box_->status().rented_for : std::nullopt;
  if (time) box_time.Add(order_.place.instance, *time);
}

}  // namespace bulkhead::sessions
