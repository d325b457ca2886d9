#include "broker/core/budgets.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::core {
namespace {

constexpr size_t kMostSenders = 32;

struct Measure {
  std::string Show(uint64_t amount) const {
    return name == "cpu" ? FormatDuration(Duration(amount)) : std::to_string(amount);
  }

  std::string_view name;  // The limit's key in a topology, and its flag.
  std::optional<uint64_t> BudgetLimits::*limit;
};

constexpr std::array kMeasures = {
    Measure{"messages", &BudgetLimits::messages}, Measure{"chain", &BudgetLimits::chain},
    Measure{"cpu", &BudgetLimits::cpu_ms}, Measure{"tokens", &BudgetLimits::tokens}};

const Measure& MeasureNamed(std::string_view name) {
  for (const Measure& measure : kMeasures) {
    if (measure.name == name) return measure;
  }
  storage::ThrowDamaged("a budget has an unknown limit");
}

BudgetLimits LimitsOf(const topologies::Budget& budget) {
  BudgetLimits limits{.messages = budget.messages, .chain = budget.chain, .tokens = budget.tokens};
  if (budget.cpu) limits.cpu_ms = budget.cpu->count();
  return limits;
}

// The sum is capped, since a service may report any number of tokens.
uint64_t AddWithoutWrapping(uint64_t a, uint64_t b) {
  constexpr uint64_t kMost = INT64_MAX;
  return std::min(kMost, std::min(a, kMost) + std::min(b, kMost));
}

std::array<std::string_view, 2> OwnersOf(std::string_view instance) {
  return {"", AgentOf(instance)};
}

}  // namespace

Budgets::Budgets(Context& context, MessageFlow& flow, Roster& roster, std::string session)
    : context_(context), flow_(flow), roster_(roster), session_(std::move(session)) {
  for (const auto& row : context_.ledger.Rows(Key(Table::kAccount))) {
    auto account = DecodeRow<Account>(row.value);
    if (account.shortfall) spent_.insert(account.owner);
    AccountOf(account.owner) = account;
  }
  Review();
}

Budgets::Account& Budgets::AccountOf(std::string_view owner) {
  if (const auto found = accounts_.find(owner); found != accounts_.end()) return found->second;
  return accounts_.emplace(owner, Account{std::string(owner)}).first->second;
}

void Budgets::Save(const Account& account) {
  context_.ledger.Put(Key(Table::kAccount, account.owner), wire::Encode(account));
}

uint64_t Budgets::SentBy(const std::string& owner) const {
  uint64_t sent = owner.empty() ? roster_.sent_by_erased() : 0;
  const auto& crews = roster_.crews();
  const auto [first, last] =
      owner.empty() ? std::pair(crews.begin(), crews.end()) : crews.equal_range(owner);
  for (auto crew = first; crew != last; ++crew) {
    for (const auto& [name, instance] : crew->second) sent += instance.sent;
  }
  return sent;
}

std::string Budgets::Explain(const std::string& owner) const {
  const Account& account = accounts_.at(owner);
  const Shortfall& shortfall = *account.shortfall;
  const Measure& measure = MeasureNamed(shortfall.measure);
  std::string loop;
  if (shortfall.loop.size() > 1) {
    // The send that passed the limit may be of an agent that a loop only feeds.
    std::vector<std::string> senders = shortfall.loop;
    const auto again = std::find(senders.begin() + 1, senders.end(), senders.front());
    const bool is_closed = again != senders.end();
    if (is_closed) senders.erase(again + 1, senders.end());
    loop = Format(", {} {}", is_closed ? "in the loop" : "after", Join(senders, " → "));
  }
  return Format("{} reached its budget of {}: {}{}; raise it with `bulkhead budget {}{} --{} {}`",
                owner.empty() ? "the session" : owner, measure.name,
                measure.Show(*(account.limits.*measure.limit)), loop, session_,
                owner.empty() ? "" : " " + owner, measure.name, measure.name == "cpu" ? "D" : "N");
}

Result<void> Budgets::CheckUnspent(std::string_view name) const {
  for (const std::string_view owner : OwnersOf(name)) {
    if (spent_.contains(owner)) return Error{Code::kDenied, Explain(std::string(owner))};
  }
  return {};
}

Chain Budgets::ChainAfter(std::optional<MessageId> cause, const std::string& sender) const {
  std::optional<Chain> before = cause ? flow_.FindChain(*cause) : std::nullopt;
  // Naming a cause that does not exist starts no new chain.
  const Instance* instance = roster_.Find(sender);
  if (!before && instance != nullptr && instance->last_received) {
    before = flow_.FindChain(*instance->last_received);
  }
  Chain chain = std::move(before).value_or(Chain{});
  ++chain.length;
  std::vector<std::string>& senders = chain.senders;
  const std::string_view agent = AgentOf(sender);
  const auto earlier = std::find(senders.rbegin(), senders.rend(), agent);
  if (earlier != senders.rend()) senders.erase(senders.begin(), std::prev(earlier.base()));
  if (senders.size() >= kMostSenders) senders.erase(senders.begin());
  senders.emplace_back(agent);
  return chain;
}

void Budgets::Spend(Account& account, Shortfall shortfall) {
  account.shortfall = std::move(shortfall);
  spent_.insert(account.owner);
  Save(account);
  BudgetChanged event{.state = "spent", .text = Explain(account.owner)};
  if (!account.owner.empty()) event.agent = account.owner;
  context_.Record(event);
  for (const auto& [agent, crew] : roster_.crews()) {
    if (account.owner.empty() || agent == account.owner) roster_.MarkChanged(agent);
  }
}

Result<void> Budgets::Allow(std::string_view sender, uint64_t messages, const Chain& longest) {
  BH_TRY(CheckUnspent(sender));
  for (const std::string_view owner : OwnersOf(sender)) {
    Account& account = AccountOf(owner);
    const uint64_t total = account.used.messages + messages;
    if (longest.length > account.limits.chain.value_or(UINT64_MAX)) {
      Spend(account, {"chain", longest.length, longest.senders});
    } else if (total > account.limits.messages.value_or(UINT64_MAX)) {
      Spend(account, {"messages", total, longest.senders});
    }
  }
  return CheckUnspent(sender);
}

void Budgets::Count(std::string_view sender, const Chain& chain) {
  for (const std::string_view owner : OwnersOf(sender)) {
    Account& account = AccountOf(owner);
    ++account.used.messages;
    account.used.chain = std::max(account.used.chain.value_or(0), chain.length);
    Save(account);
  }
}

// CPU time and tokens are known only once they are used.
void Budgets::SpendIfUsedUp(Account& account, std::string_view instance) {
  if (account.shortfall) return;
  const uint64_t cpu_ms = account.used.cpu_ms.value_or(0);
  Shortfall shortfall;
  if (cpu_ms >= account.limits.cpu_ms.value_or(UINT64_MAX)) {
    shortfall = {"cpu", cpu_ms + 1};
  } else if (account.used.tokens >= account.limits.tokens.value_or(UINT64_MAX)) {
    shortfall = {"tokens", account.used.tokens + 1};
  } else {
    return;
  }
  if (!instance.empty()) shortfall.loop = ChainAfter(std::nullopt, std::string(instance)).senders;
  Spend(account, std::move(shortfall));
}

void Budgets::ChargeCpu(Instance& instance, Duration total) {
  const int64_t more = total.count() - static_cast<int64_t>(instance.cpu_ms.value_or(0));
  if (more <= 0) return;
  instance.cpu_ms = total.count();
  roster_.Save(instance);
  for (const std::string_view owner : OwnersOf(instance.name)) {
    Account& account = AccountOf(owner);
    account.used.cpu_ms = AddWithoutWrapping(account.used.cpu_ms.value_or(0), more);
    Save(account);
    SpendIfUsedUp(account, instance.name);
  }
}

void Budgets::ChargeTokens(std::string_view instance, uint64_t tokens) {
  for (const std::string_view owner : OwnersOf(instance)) {
    Account& account = AccountOf(owner);
    account.used.tokens = AddWithoutWrapping(account.used.tokens, tokens);
    Save(account);
    SpendIfUsedUp(account, instance);
  }
}

void Budgets::Set(const std::string& owner, const BudgetLimits& limits) {
  Account& account = AccountOf(owner);
  UpdateLimits(account);
  std::vector<std::string> changes;
  for (const Measure& measure : kMeasures) {
    const std::optional<uint64_t> limit = limits.*measure.limit;
    if (!limit) continue;
    account.set.*measure.limit = limit;
    changes.push_back(Format("{}: {}", measure.name, measure.Show(*limit)));
  }
  Save(account);
  BudgetChanged event{.state = "set",
                      .text = Format("the operator set the budget of {} to {}",
                                     owner.empty() ? "the session" : owner, Join(changes))};
  if (!owner.empty()) event.agent = owner;
  context_.Record(event);
  Review();
}

void Budgets::UpdateLimits(Account& account) const {
  BudgetLimits declared;
  if (account.owner.empty()) {
    declared = LimitsOf(context_.policy.topology().budget);
  } else if (const topologies::Agent* agent = context_.policy.FindAgent(account.owner)) {
    declared = LimitsOf(agent->budget);
  } else {
    account.set = {};
  }
  for (const Measure& measure : kMeasures) {
    std::optional<uint64_t>& set = account.set.*measure.limit;
    if (declared.*measure.limit != account.declared.*measure.limit) set.reset();
    account.limits.*measure.limit = set ? set : declared.*measure.limit;
  }
  // The default is not among the declared limits, so that gaining it undoes nothing that was set.
  std::optional<uint64_t>& chain = account.limits.chain;
  if (!chain && account.owner.empty()) chain = context_.policy.topology().default_chain;
  if (chain == uint64_t{INT64_MAX}) chain.reset();  // As `budget --chain none` sends.
  account.declared = declared;
}

void Budgets::Reconsider(Account& account) {
  const BudgetLimits set = account.set;
  UpdateLimits(account);
  if (account.set != set) Save(account);
  if (account.shortfall) {
    const auto limit = account.limits.*MeasureNamed(account.shortfall->measure).limit;
    if (limit.value_or(UINT64_MAX) < account.shortfall->needs) return;
    account.shortfall.reset();
    spent_.erase(account.owner);
    Save(account);
  }
  SpendIfUsedUp(account, "");
}

void Budgets::Review() {
  const std::vector<topologies::Agent>& agents = context_.policy.topology().agents;
  AccountOf("");
  for (const topologies::Agent& agent : agents) {
    if (agent.budget != topologies::Budget{}) AccountOf(agent.name);
  }
  const bool was_any_spent = is_any_spent();
  is_active_ = false;
  for (auto& [owner, account] : accounts_) {
    Reconsider(account);
    is_active_ |= account.limits != BudgetLimits{};
  }
  // Catches up with the messages that were sent while nothing was counted.
  const auto catch_up = [&](const std::string& owner) {
    const uint64_t sent = is_active_ ? SentBy(owner) : 0;
    if (sent == 0 || sent <= AccountOf(owner).used.messages) return;
    AccountOf(owner).used.messages = sent;
    Save(AccountOf(owner));
  };
  catch_up("");
  for (const topologies::Agent& agent : agents) {
    catch_up(agent.name);
    if (!was_any_spent || !CheckUnspent(agent.name)) continue;
    for (auto& [name, instance] : roster_.crews().at(agent.name)) {
      if (instance.halted) roster_.SetPaused(instance, false);
    }
  }
  context_.Raise(SignalKind::kBudget, "");
}

void Budgets::Halt(const topologies::Agent& agent) {
  if (!spent_.contains("") && !spent_.contains(agent.name)) return;
  for (auto& [name, instance] : roster_.crews().at(agent.name)) {
    if (!instance.paused) roster_.SetPaused(instance, true, /*by_budget=*/true);
  }
}

Usage Budgets::UsageOf(const std::string& owner) const {
  const auto account = accounts_.find(owner);
  Usage usage = account == accounts_.end() ? Usage{} : account->second.used;
  usage.messages = std::max(usage.messages, SentBy(owner));
  if (is_active_) {
    usage.chain = usage.chain.value_or(0);
    usage.cpu_ms = usage.cpu_ms.value_or(0);
  }
  return usage;
}

std::vector<BudgetInfo> Budgets::Describe() const {
  std::vector<BudgetInfo> budgets;
  for (const auto& [owner, account] : accounts_) {
    if (!owner.empty() && account.limits == BudgetLimits{}) continue;
    BudgetInfo& info =
        budgets.emplace_back(BudgetInfo{.used = UsageOf(owner), .limits = account.limits});
    if (!owner.empty()) info.agent = owner;
    if (account.shortfall) info.spent = Explain(owner);
  }
  return budgets;
}

}  // namespace bulkhead::core
