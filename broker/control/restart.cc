#include "broker/control/restart.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/policy.h"

namespace bulkhead::control {
namespace {

bool IsNamedBy(std::string_view agent, std::string_view instance) {
  return agent == instance || agent == core::AgentOf(instance);
}

std::set<core::LifeId> LivesOf(const core::SessionView& core, std::string_view agent) {
  std::set<core::LifeId> lives;
  for (const core::InstanceRef& place : core.Lives()) {
    if (IsNamedBy(agent, place.instance)) lives.insert(place.life);
  }
  return lives;
}

Result<void> CheckStarted(const core::SessionInfo& session, std::string_view agent) {
  for (const core::AgentInfo& row : session.agents) {
    const bool has_failed =
        row.state == core::AgentState::kExited || row.state == core::AgentState::kRestarting;
    if (IsNamedBy(agent, row.name) && has_failed && row.ended->starts_with("could not ")) {
      return Fail(Code::kFailed, "{} {}", row.name, *row.ended);
    }
  }
  return {};
}

}  // namespace

Result<void> RestartAgent(sessions::Directory& directory,
                          const sessions::Directory::Session& session, const Restart& restart,
                          const Responder& respond) {
  if (restart.agent.empty()) return Error{Code::kInvalid, "name the agent to restart in `agent`"};
  if (!session->is_running() && directory.IsClaimed(session->name())) {
    return Fail(Code::kConflict, "{} is being started or removed; try again", session->name());
  }
  const std::set<core::LifeId> old = LivesOf(*session->view(), restart.agent);
  BH_TRY(session->Change(restart));
  session->Until([&owner = *session, agent = restart.agent, old, respond] {
    if (owner.view() == nullptr) {
      respond(owner.failure());
      return true;
    }
    const auto is_pending = [&](core::LifeId life) {
      const sessions::RunningLife* running = owner.lives().Find(life);
      return old.contains(life) || (running != nullptr && !running->is_started());
    };
    if (std::ranges::any_of(LivesOf(*owner.view(), agent), is_pending)) return false;
    respond.AfterSync(CheckStarted(owner.view()->Describe(), agent));
    return true;
  });
  return {};
}

}  // namespace bulkhead::control
