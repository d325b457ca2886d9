#include "broker/control/guards.h"

namespace bulkhead::control {
namespace {

template <class Answer>
Result<void> CommitAndAnswer(host::HostedSession& session, Answer answer,
                             const Responder& respond) {
  session.Commit();
  if (session.core() == nullptr) return session.failure();
  respond.AfterSync(std::move(answer));
  return {};
}

Result<void> ServeGuard(host::HostedSession& session, const Approvals& approvals,
                        const Responder& respond) {
  BH_ASSIGN(auto messages, session.core()->PendingMessages(approvals.after));
  respond(Approvals::Answer{std::move(messages)});
  return {};
}

Result<void> ServeGuard(host::HostedSession& session, const Approve& approve,
                        const Responder& respond) {
  BH_TRY(session.core()->Approve(approve.message, Now()));
  return CommitAndAnswer(session, wire::Empty{}, respond);
}

Result<void> ServeGuard(host::HostedSession& session, const Reject& reject,
                        const Responder& respond) {
  BH_TRY(session.core()->Reject(reject.message, reject.reason, Now()));
  return CommitAndAnswer(session, wire::Empty{}, respond);
}

Result<void> ServeGuard(host::HostedSession& session, const Budget& budget,
                        const Responder& respond) {
  BH_TRY(session.core()->SetBudget(budget.agent, budget, Now()));
  return CommitAndAnswer(session, Budget::Answer{session.core()->DescribeBudgets()}, respond);
}

}  // namespace

Result<void> ServeGuardCommand(host::HostedSession& session, const GuardCommand& command,
                               const Responder& respond) {
  return std::visit([&](const auto& op) { return ServeGuard(session, op, respond); }, command);
}

}  // namespace bulkhead::control
