#include <algorithm>
#include <optional>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "broker/control/handlers.h"
#include "broker/core/policy.h"

namespace bulkhead::control {
namespace {

std::set<core::LifeId> LivesOf(const core::SessionView& view, std::string_view agent) {
  std::set<core::LifeId> lives;
  for (const core::InstanceRef& place : view.Lives()) {
    if (core::IsNamedBy(agent, place.instance)) lives.insert(place.life);
  }
  return lives;
}

Result<void> CheckStarted(const core::SessionInfo& session, std::string_view agent) {
  for (const core::AgentInfo& row : session.agents) {
    const bool has_failed =
        row.state == core::AgentState::kExited || row.state == core::AgentState::kRestarting;
    if (core::IsNamedBy(agent, row.name) && has_failed && row.ended->starts_with("could not ")) {
      return Fail(Code::kFailed, "{} {}", row.name, *row.ended);
    }
  }
  return {};
}

Task<Result<void>> AwaitPauseOrResume(OperatorCall& call, const std::optional<std::string>& agent) {
  std::optional<Result<void>> changed;
  while (!(changed = call.session->lives().table().PauseResult(agent)))
    co_await call.session->AwaitLivesChange();
  BH_CO_TRY(co_await call.broker.store().Sync());
  co_return *changed;
}

}  // namespace

Answering<Down> Handle(OperatorCall& call, const Down& down) {
  call.broker.store().PrepareToErase();
  call.session->Stop(down.why ? Excerpt(*down.why, 400) : "the operator stopped it", down.ok);
  co_await call.session->AwaitRest();
  Down::Answer answer{call.session->lives().TakeLeftovers()};
  BH_CO_TRY(co_await call.broker.store().Sync());
  co_return answer;
}

Task<Result<void>> Handle(OperatorCall& call, const Pause& pause) {
  BH_CO_TRY(call.session->lives().table().CheckCanPause(pause.agent));
  BH_CO_TRY(call.session->Change(pause));
  co_return co_await AwaitPauseOrResume(call, pause.agent);
}

Task<Result<void>> Handle(OperatorCall& call, const Resume& resume) {
  BH_CO_TRY(call.session->Change(resume));
  co_return co_await AwaitPauseOrResume(call, resume.agent);
}

// It answers once the new lives have started, or failed to.
Task<Result<void>> Handle(OperatorCall& call, const RestartAgent& restart) {
  sessions::HostedSession& session = *call.session;
  if (restart.agent.empty())
    co_return Error{Code::kInvalid, "name the agent to restart in `agent`"};
  if (!session.is_running() && call.broker.directory().IsClaimed(session.name())) {
    co_return Fail(Code::kConflict, "{} is being started or removed; try again", session.name());
  }
  const std::set<core::LifeId> old = LivesOf(*session.view(), restart.agent);
  BH_CO_TRY(session.Change(restart));
  const auto is_pending = [&](core::LifeId life) {
    return old.contains(life) || session.lives().table().IsStarting(life);
  };
  while (std::ranges::any_of(LivesOf(*session.view(), restart.agent), is_pending)) {
    co_await session.AwaitLivesChange();
    BH_CO_TRY(session.CheckLoaded());
  }
  const Result<void> started = CheckStarted(session.view()->Describe(), restart.agent);
  BH_CO_TRY(co_await call.broker.store().Sync());
  co_return started;
}

Task<Result<void>> Handle(OperatorCall& call, const Shutdown& shutdown) {
  co_await call.broker.Shutdown(shutdown.leave_running.value_or(false));
  co_return {};
}

}  // namespace bulkhead::control
