#include "broker/control/guards.h"

#include "base/format.h"
#include "broker/sessions/relay_life.h"
#include "topologies/endpoints.h"

namespace bulkhead::control {
namespace {

template <class Answer>
Result<void> CommitAndAnswer(sessions::HostedSession& session, Answer answer,
                             const Responder& respond) {
  session.Commit();
  if (session.core() == nullptr) return session.failure();
  respond.AfterSync(std::move(answer));
  return {};
}

Result<void> ServeGuard(sessions::HostedSession& session, const Approvals& approvals,
                        const Responder& respond) {
  BH_ASSIGN(auto messages, session.core()->PendingMessages(approvals.after));
  respond(Approvals::Answer{std::move(messages)});
  return {};
}

Result<void> ServeGuard(sessions::HostedSession& session, const Approve& approve,
                        const Responder& respond) {
  BH_TRY(session.core()->Approve(approve.message, Now()));
  return CommitAndAnswer(session, wire::Empty{}, respond);
}

Result<void> ServeGuard(sessions::HostedSession& session, const Reject& reject,
                        const Responder& respond) {
  BH_TRY(session.core()->Reject(reject.message, reject.reason, Now()));
  return CommitAndAnswer(session, wire::Empty{}, respond);
}

Result<void> ServeGuard(sessions::HostedSession& session, const Budget& budget,
                        const Responder& respond) {
  BH_TRY(session.core()->SetBudget(budget.agent, budget, Now()));
  return CommitAndAnswer(session, Budget::Answer{session.core()->DescribeBudgets()}, respond);
}

Result<void> ServeGuard(sessions::HostedSession& session, const external::Invite& invite,
                        const Responder& respond) {
  BH_TRY(session.core()->PlaceOfInstance(invite.agent));
  const topologies::Agent* agent = session.FindAgent(invite.agent);
  if (agent == nullptr || !agent->external) {
    return Fail(Code::kInvalid, "{} runs here; only an agent with `sandbox: external` is invited",
                invite.agent);
  }
  const bool renew = invite.renew.value_or(false);
  BH_ASSIGN(external::CurveKeys keys, sessions::KeysOf(session.folder(), agent->name, renew));
  const external::Invite::Answer answer{topologies::ToString(agent->external->listen),
                                        agent->external->grace, std::move(keys)};
  BH_ASSIGN(const core::InstanceRef old, session.core()->PlaceOfInstance(agent->name));
  if (!renew) return CommitAndAnswer(session, answer, respond);
  session.core()->Reconfigure(session.topology(), {agent->name}, "new keys for " + agent->name,
                              Now());
  session.Commit();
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
