// The members of Session for approvals and budgets.

#include "base/format.h"
#include "base/text.h"
#include "broker/core/approvals.h"
#include "broker/core/session_state.h"

namespace bulkhead::core {

void Session::State::DescribeGuards(SessionInfo& info) {
  info.approvals = post.tickets().pending();
  info.budgets = budgets.Describe();
  info.usage = info.budgets.front().used;
  if (info.budgets.front().limits == BudgetLimits{}) info.budgets.erase(info.budgets.begin());
  // A spent budget is reason enough for the waits around it.
  if (standing.course != RunPhase::kRunning || budgets.is_any_spent()) return;
  (void)Guard([&]() -> Result<void> {
    info.warnings = switchboard.deadlocks().Warnings();
    return {};
  });
}

Result<std::vector<PendingMessage>> Session::PendingMessages(std::optional<MessageId> after) const {
  State& state = *state_;
  return state.Guard([&]() -> Result<std::vector<PendingMessage>> {
    return Approvals(state.context, state.post, state.roster).Page(after);
  });
}

Result<void> Session::Approve(MessageId id, Instant now) {
  State& state = *state_;
  Result<void> result;
  state.Act(now, [&] { result = Approvals(state.context, state.post, state.roster).Approve(id); });
  return state.fault ? *state.fault : result;
}

Result<void> Session::Reject(MessageId id, const std::string& reason, Instant now) {
  State& state = *state_;
  Result<void> result;
  state.Act(
      now, [&] { result = Approvals(state.context, state.post, state.roster).Reject(id, reason); });
  return state.fault ? *state.fault : result;
}

Result<void> Session::SetBudget(const std::optional<std::string>& agent, const BudgetLimits& limits,
                                Instant now) {
  State& state = *state_;
  if (agent && state.context.policy.FindAgent(*agent) == nullptr) {
    BH_TRY(PlaceOfInstance(*agent));
    return Fail(Code::kInvalid, "all the instances of {0} share one budget; name {0}",
                AgentOf(*agent));
  }
  if (limits == BudgetLimits{}) return {};
  for (const auto& limit : {limits.messages, limits.chain, limits.cpu_ms, limits.tokens}) {
    if (limit == 0U || limit > uint64_t{INT64_MAX}) {
      return Error{Code::kInvalid, "a limit must be 1 or more, and less than 2^63"};
    }
  }
  state.Act(now, [&] { state.budgets.Set(agent.value_or(""), limits); });
  return state.fault ? *state.fault : Result<void>();
}

std::vector<BudgetInfo> Session::DescribeBudgets() const { return state_->budgets.Describe(); }

bool Session::HasBudget() const { return state_->budgets.is_active(); }

void Session::ChargeCpu(LifeId life, Duration total, Instant now) {
  state_->Act(now, [&] {
    Instance* instance = state_->roster.FindLiving(life);
    if (instance != nullptr) state_->budgets.ChargeCpu(*instance, total);
  });
}

void Session::ChargeTokens(std::string_view instance, uint64_t tokens, Instant now) {
  state_->Act(now, [&] { state_->budgets.ChargeTokens(instance, tokens); });
}

Result<void> Session::MayCallModel(std::string_view instance) const {
  return state_->budgets.CheckUnspent(instance);
}

}  // namespace bulkhead::core
