#include "base/format.h"
#include "broker/control/handlers.h"
#include "broker/sandboxes/external/relay_backend.h"
#include "topologies/endpoints.h"

namespace bulkhead::control {

Answering<external::Invite> Handle(OperatorCall& call, const external::Invite& invite) {
  sessions::HostedSession& session = *call.session;
  BH_CO_TRY(session.view()->PlaceOfInstance(invite.agent));
  const topologies::Agent* agent = session.FindAgent(invite.agent);
  if (agent == nullptr || !agent->external) {
    co_return Fail(Code::kInvalid,
                   "{} runs here; only an agent with `sandbox: external` is invited", invite.agent);
  }
  const bool renew = invite.renew.value_or(false);
  BH_CO_ASSIGN(external::CurveKeys keys,
               external::KeysOf(session.folder().keys(), agent->name, renew));
  const external::Invite::Answer answer{topologies::ToString(agent->external->listen),
                                        agent->external->grace, std::move(keys)};
  BH_CO_ASSIGN(const core::InstanceRef old, session.view()->PlaceOfInstance(agent->name));
  if (renew) {
    const core::Reconfigure restart{
        session.topology(), {agent->name}, "new keys for " + agent->name};
    BH_CO_TRY(session.Change(restart));
    // The old relay still takes the old keys.
    while (session.lives().table().StateOf(old.life) != core::LifeState::kGone)
      co_await session.AwaitLivesChange();
  }
  BH_CO_TRY(co_await call.broker.store().Sync());
  co_return answer;
}

}  // namespace bulkhead::control
