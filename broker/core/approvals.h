#pragma once

#include "broker/core/roster.h"

namespace bulkhead::core {

// The operator's part in the messages that a link with `approve` holds back.
class Approvals {
 public:
  Approvals(Context& context, MessageFlow& post, Roster& roster)
      : context_(context), post_(post), roster_(roster) {}

  std::vector<PendingMessage> Page(std::optional<MessageId> after) const;
  // These two change nothing when they fail.
  Result<void> Approve(MessageId id);
  Result<void> Reject(MessageId id, const std::string& reason);

 private:
  Result<Ticket> Find(MessageId id) const;
  Result<void> CheckRoom(const Ticket& ticket, const std::string& mailbox) const;
  Result<void> CreateReceiver(const Ticket& ticket, const topologies::Agent& agent);
  bool IsListening(const std::string& sender) const;

  Context& context_;
  MessageFlow& post_;
  Roster& roster_;
};

}  // namespace bulkhead::core
