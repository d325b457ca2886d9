#pragma once

#include <deque>

#include "broker/core/session.h"
#include "protocol/wire/envelope.h"
#include "tests/simulation/world/dice.h"
#include "tests/simulation/world/model.h"

namespace bulkhead::simulation {

// A client as ours are: it numbers its calls, marks them done, and resends after a break. Each one
// reads mail; those with `targets` also send.
class Program {
 public:
  struct Role {
    std::vector<std::string> targets;
    std::optional<std::string> next;  // Where it forwards some of its mail.
    bool uses_board = false;
  };

  Program(std::string name, Role role, Model& model, Dice& dice)
      : name_(std::move(name)), role_(std::move(role)), model_(model), dice_(dice) {}

  const std::string& name() const { return name_; }

  // Does one thing. Once it is `draining`, it starts nothing and fails nothing.
  void Act(bool draining);
  void Hear(const std::string& frame);
  void Resend();
  // The store has lost writes, and perhaps the deliveries that it is settling.
  void Doubt();
  // Whether it waits for anything but mail.
  bool IsBusy() const;

  std::deque<core::Incoming> sent;  // Written, and not yet read by the broker.

 private:
  struct Pending {
    core::Incoming call;
    std::string token;
    bool must_succeed = false;
  };

  void Call(wire::AgentCall command, std::string token = "", bool quiet = false,
            bool must_succeed = false);
  std::string NextToken() const { return name_ + ":" + std::to_string(calls_ + 1); }
  void SendSomething();
  void SettleSomething(bool draining);
  void HearSuccess(const Pending& pending, const std::string& frame);
  void CheckReply(const std::string& token, const wire::Reply& reply) const;
  template <class Op>
  bool IsPending() const;

  std::string name_;
  Role role_;
  Model& model_;
  Dice& dice_;
  uint64_t calls_ = 0;
  std::map<uint64_t, Pending> pending_;
  std::vector<wire::Message> held_;
  std::vector<MessageId> mine_;
  std::set<MessageId> settled_;
  // Its settling of an earlier delivery may fall on a later one.
  std::set<MessageId> doubted_;
  bool has_lock_ = false;
  uint64_t version_seen_ = 0;
};

}  // namespace bulkhead::simulation
