// The messages that a link with `approve` holds back, and the operator's decisions on them.
#pragma once

#include "broker/core/roster.h"

namespace bulkhead::core {

class ApprovalQueue {
 public:
  ApprovalQueue(Context& context, MessageFlow& flow, Roster& roster)
      : context_(context), flow_(flow), roster_(roster) {}

  std::vector<PendingMessage> Page(std::optional<MessageId> after) const;
  // Approve and Reject change nothing when they fail.
  Result<void> Approve(MessageId id);
  Result<void> Reject(MessageId id, const std::string& reason);

 private:
  Result<MessageRecord> Find(MessageId id) const;
  Result<void> CheckRoom(const MessageRecord& record, const std::string& mailbox) const;
  Result<void> CreateReceiver(const MessageRecord& record, const topologies::Agent& agent);
  bool IsListening(const std::string& sender) const;

  Context& context_;
  MessageFlow& flow_;
  Roster& roster_;
};

}  // namespace bulkhead::core
