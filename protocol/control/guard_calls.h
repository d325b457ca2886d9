#pragma once

// The control API's calls for approvals, budgets and invitations. Each acts on the frame's session,
// which may be stopped.

#include <variant>

#include "protocol/control/external_calls.h"
#include "protocol/control/reports.h"
#include "protocol/wire/calls.h"

namespace bulkhead::control {

// A page of the messages that wait for approval, oldest first; empty when there are no more.
struct Approvals {
  static constexpr std::string_view kOp = "approvals";
  struct Answer {
    std::vector<core::PendingMessage> messages;

    BH_FIELDS(messages)
  };

  std::optional<wire::MessageId> after;

  BH_FIELDS(after)
};

// Fails with kFull, and leaves the message waiting, if its receiver has no room.
struct Approve {
  static constexpr std::string_view kOp = "approve";
  using Answer = wire::Empty;

  wire::MessageId message;

  BH_FIELDS(message)
};

struct Reject {
  static constexpr std::string_view kOp = "reject";
  using Answer = wire::Empty;

  wire::MessageId message;
  std::string reason;  // For its sender.

  BH_FIELDS(message, reason)
};

// Sets the limits that it names, of an agent or else of the session, and answers with all budgets.
struct Budget : core::BudgetLimits {
  static constexpr std::string_view kOp = "budget";
  struct Answer {
    std::vector<core::BudgetInfo> budgets;  // The session's is the first.

    BH_FIELDS(budgets)
  };

  std::optional<std::string> agent;

  BH_FIELDS(agent, messages, chain, cpu_ms, tokens)
};

using GuardCommand = std::variant<Approvals, Approve, Reject, Budget, external::Invite>;

}  // namespace bulkhead::control
