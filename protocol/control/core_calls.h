#pragma once

// The operator's calls that a session's core answers by itself: dead letters, approvals and
// budgets. The session may be stopped. Each has its one handler in broker/core/operator_calls.cc.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "protocol/control/reports.h"
#include "protocol/wire/calls.h"

namespace bulkhead::control {

using core::DeadLetter;
using wire::CallNeeds;
using wire::Empty;
using wire::Grant;
using wire::HttpMethod;
using wire::MessageId;
using wire::Operation;
using wire::RecordNotes;

// The fields of a call that lists messages a page at a time. The page after the last is empty.
struct PageOfMessages {
  std::optional<MessageId> after;

  BH_FIELDS(after)
  static RecordNotes Notes() { return {.fields = {{"after", "The last id of the page before."}}}; }
};

struct DeadList : PageOfMessages {
  static constexpr Operation kOp{
      .name = "dead_list",
      .tokens = TokensWith(Grant::kTrace),
      .summary = "List the dead letters",
      .route = {HttpMethod::kGet, "dead", "A page of them, the oldest first."},
      .method = {.name = "dead_letters", .gives = "letters", .all_pages = true}};
  struct Answer {
    std::vector<DeadLetter> letters;

    BH_FIELDS(letters)
  };
};

// The letter returns to its mailbox with the same id, and has all its attempts again.
struct DeadRetry {
  static constexpr Operation kOp{.name = "dead_retry",
                                 .summary = "Put a dead letter back",
                                 .route = {HttpMethod::kPost, "dead/{message}/retry"},
                                 .method = {.name = "retry_dead", .positional = 1}};
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

struct DeadDrop {
  static constexpr Operation kOp{.name = "dead_drop",
                                 .summary = "Delete a dead letter",
                                 .route = {HttpMethod::kDelete, "dead/{message}"},
                                 .method = {.name = "drop_dead", .positional = 1}};
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

struct Approvals : PageOfMessages {
  static constexpr Operation kOp{
      .name = "approvals",
      .tokens = TokensWith(Grant::kApprovals),
      .summary = "List the messages that wait for a person",
      .route = {HttpMethod::kGet, "approvals",
                "A page of them, the oldest first; none when there are no more."},
      .method = {.name = "approvals", .gives = "messages", .all_pages = true}};
  struct Answer {
    std::vector<core::PendingMessage> messages;

    BH_FIELDS(messages)
  };
};

// Fails with kFull, and leaves the message waiting, if its receiver has no room.
struct Approve {
  static constexpr Operation kOp{.name = "approve",
                                 .tokens = TokensWith(Grant::kApprovals),
                                 .summary = "Release a message",
                                 .route = {HttpMethod::kPost, "approvals/{message}/approve"},
                                 .method = {.name = "approve", .positional = 1}};
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

struct Reject {
  static constexpr Operation kOp{.name = "reject",
                                 .tokens = TokensWith(Grant::kApprovals),
                                 .summary = "Refuse a message, and tell its sender why",
                                 .route = {HttpMethod::kPost, "approvals/{message}/reject"},
                                 .method = {.name = "reject", .positional = 2}};
  using Answer = Empty;

  MessageId message;
  std::string reason;

  BH_FIELDS(message, reason)
};

// Limits that the call does not name stay as they are.
struct SetBudget : core::BudgetLimits {
  static constexpr Operation kOp{.name = "budget",
                                 .summary = "Set limits of the session, or of an agent",
                                 .route = {.method = HttpMethod::kPost,
                                           .path = "budget",
                                           .answer = "The session's budget, and then its agents'.",
                                           .id = "budget_set"}};
  struct Answer {
    std::vector<core::BudgetInfo> budgets;

    BH_FIELDS(budgets)
  };

  std::optional<std::string> agent;

  BH_FIELDS(agent, messages, chain, cpu_ms, tokens)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kNamePattern}}};
  }
};

using CoreCall = std::variant<DeadList, DeadRetry, DeadDrop, Approvals, Approve, Reject, SetBudget>;

}  // namespace bulkhead::control
