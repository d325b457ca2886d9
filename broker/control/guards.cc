#include "broker/control/guards.h"

#include "base/format.h"
#include "broker/sandboxes/external/relay_backend.h"
#include "topologies/endpoints.h"

namespace bulkhead::control {
namespace {

template <class Op>
Result<void> ServeGuard(sessions::HostedSession& session, const Op& op, const Responder& respond) {
  BH_ASSIGN(auto answer, session.Change(op));
  std::is_same_v<Op, Approvals> ? respond(answer) : respond.AfterSync(std::move(answer));
  return {};
}

Result<void> ServeGuard(sessions::HostedSession& session, const external::Invite& invite,
                        const Responder& respond) {
  BH_TRY(session.view()->PlaceOfInstance(invite.agent));
  const topologies::Agent* agent = session.FindAgent(invite.agent);
  if (agent == nullptr || !agent->external) {
    return Fail(Code::kInvalid, "{} runs here; only an agent with `sandbox: external` is invited",
                invite.agent);
  }
  const bool renew = invite.renew.value_or(false);
  BH_ASSIGN(external::CurveKeys keys,
            external::KeysOf(session.folder().keys(), agent->name, renew));
  const external::Invite::Answer answer{topologies::ToString(agent->external->listen),
                                        agent->external->grace, std::move(keys)};
  BH_ASSIGN(const core::InstanceRef old, session.view()->PlaceOfInstance(agent->name));
  if (!renew) {
    respond.AfterSync(answer);
    return {};
  }
  BH_TRY(session.Change(
      core::Reconfigure{session.topology(), {agent->name}, "new keys for " + agent->name}));
  session.Until([&session, life = old.life, answer, respond] {
    if (session.lives().Find(life) != nullptr) return false;
    respond.AfterSync(answer);
    return true;
  });
  return {};
}

}  // namespace

Result<void> ServeGuardCommand(sessions::HostedSession& session, const GuardCommand& command,
                               const Responder& respond) {
  return std::visit([&](const auto& op) { return ServeGuard(session, op, respond); }, command);
}

}  // namespace bulkhead::control
