#pragma once

// Budgets: counts what the session and each agent use, and halts an owner that reaches a limit. An
// owner is an agent's name, or empty for the session. While no owner has a limit, no message is
// counted.

#include "broker/core/roster.h"

namespace bulkhead::core {

class Budgets {
 public:
  Budgets(Context& context, MessageFlow& flow, Roster& roster, std::string session);

  bool is_active() const { return is_active_; }
  bool is_any_spent() const { return !spent_.empty(); }
  // Says which limit the first owner with a spent budget has reached.
  std::string WhatIsSpent() const { return Explain(*spent_.begin()); }
  // Fails if the session's budget is spent, or that of the agent or instance called `name`.
  Result<void> CheckUnspent(std::string_view name) const;

  // The chain of a message that `sender` is about to send.
  Chain ChainAfter(std::optional<MessageId> cause, const std::string& sender) const;
  // Fails, and marks the budget as spent, if so many messages would pass a limit.
  Result<void> Allow(std::string_view sender, uint64_t messages, const Chain& longest);
  void Count(std::string_view sender, const Chain& chain);
  void ChargeCpu(Instance& instance, Duration total);
  void ChargeTokens(std::string_view instance, uint64_t tokens);

  void Set(const std::string& owner, const BudgetLimits& limits);
  // Call after the topology's limits, or the operator's, have changed.
  void Review();
  // Pauses the agent's instances if its budget or the session's is spent.
  void Halt(const topologies::Agent& agent);

  Usage UsageOf(const std::string& owner) const;
  std::vector<BudgetInfo> Describe() const;

 private:
  struct Shortfall {
    std::string measure;
    uint64_t needs = 0;             // The least limit that lets its owner go on.
    std::vector<std::string> loop;  // As Chain::senders.

    BH_FIELDS(measure, needs, loop)
  };
  struct Account {
    std::string owner;
    Usage used;
    // Each limit that the operator has `set` stands until the topology's differs from `declared`.
    BudgetLimits set;
    BudgetLimits declared;
    std::optional<Shortfall> shortfall;

    BudgetLimits limits;  // The limits in force. Not stored.

    BH_FIELDS(owner, used, set, declared, shortfall)
  };

  Account& AccountOf(std::string_view owner);
  void Save(const Account& account);
  uint64_t SentBy(const std::string& owner) const;
  void Spend(Account& account, Shortfall shortfall);
  void SpendIfUsedUp(Account& account, std::string_view instance);
  void UpdateLimits(Account& account) const;
  void Reconsider(Account& account);
  std::string Explain(const std::string& owner) const;

  Context& context_;
  MessageFlow& flow_;
  Roster& roster_;
  std::string session_;
  std::map<std::string, Account, std::less<>> accounts_;
  std::set<std::string, std::less<>> spent_;
  bool is_active_ = false;
};

}  // namespace bulkhead::core
