#pragma once

// What the core tells the operator about a session. Member names are keys of the control API.

#include <optional>
#include <string>
#include <vector>

#include "protocol/wire/messages.h"

namespace bulkhead::core {

enum class SessionState { kRunning, kStopping, kStopped, kUnknown };
BH_ENUM_NAMES(SessionState, "running", "stopping", "stopped", "unknown")

// idle: a replica of a range, or a fresh agent, that has no sandbox until there is work.
// frozen: for being idle, until it is needed. paused: by the operator, until it is resumed.
enum class AgentState {
  kStarting,
  kRunning,
  kRestarting,
  kIdle,
  kExited,
  kStopped,
  kFrozen,
  kPaused,
  kUnknown
};
BH_ENUM_NAMES(AgentState, "starting", "running", "restarting", "idle", "exited", "stopped",
              "frozen", "paused", "unknown")

struct AgentInfo {
  std::string name;  // Of the instance.
  AgentState state = AgentState::kStopped;
  std::string sandbox;
  std::optional<int32_t> pid;  // Of the sandbox's first process, on the host.
  uint64_t lives = 0;
  uint64_t mail = 0;  // Queued in its own mailbox.
  uint64_t held = 0;
  bool receiving = false;            // It waits for mail.
  std::optional<std::string> ended;  // How its last life did: "exited with code 3".
  std::optional<int32_t> exit_code;
  std::optional<std::string> waits_for;  // "mail", "a reply from coder"
  uint64_t sent = 0;                     // Messages, in all its lives.
  uint64_t received = 0;
  // Of its present life. The first three are measured only when `ps` is asked for `usage`.
  std::optional<double> cpu_seconds;
  std::optional<uint64_t> memory;
  std::optional<uint64_t> disk;
  uint64_t net_out = 0;  // Bytes through its services and ports.
  uint64_t net_in = 0;
  std::optional<std::string> box;       // The name of its present life's, at a provider.
  std::optional<double> box_seconds;    // For which it has had one, in all its lives.
  std::optional<std::string> fallback;  // Why `sandbox` is not its first choice.

  BH_FIELDS(name, state, sandbox, pid, lives, mail, held, receiving, ended, exit_code, waits_for,
            sent, received, cpu_seconds, memory, disk, net_out, net_in, box, box_seconds, fallback)
  static wire::RecordNotes Notes() { return {"AgentInfo"}; }
};

// A mailbox that is not one instance's: a queue's, a replicated agent's or the operator's.
struct MailboxInfo {
  std::string name;
  std::string kind;
  uint64_t mail = 0;
  uint64_t held = 0;

  BH_FIELDS(name, kind, mail, held)
  static wire::RecordNotes Notes() { return {"MailboxInfo"}; }
};

// What a session, or all the instances of one agent, has used.
struct Usage {
  uint64_t messages = 0;          // That agents sent, replies aside.
  std::optional<uint64_t> chain;  // These two are measured only in a session that has a budget.
  std::optional<uint64_t> cpu_ms;
  uint64_t tokens = 0;

  BH_FIELDS(messages, chain, cpu_ms, tokens)
  static wire::RecordNotes Notes() { return {"Usage"}; }
};

struct BudgetLimits {
  std::optional<uint64_t> messages;
  std::optional<uint64_t> chain;
  std::optional<uint64_t> cpu_ms;
  std::optional<uint64_t> tokens;

  bool operator==(const BudgetLimits&) const = default;
  BH_FIELDS(messages, chain, cpu_ms, tokens)
  static wire::RecordNotes Notes() { return {"BudgetLimits"}; }
};

struct BudgetInfo {
  std::optional<std::string> agent;  // Missing for the session's.
  Usage used;
  BudgetLimits limits;
  std::optional<std::string> spent;  // Which limit halts its owner, the loop, and what to do.

  BH_FIELDS(agent, used, limits, spent)
  static wire::RecordNotes Notes() { return {"Budget"}; }
};

struct SessionInfo {
  std::string name;
  SessionState state = SessionState::kStopped;
  std::optional<std::string> lead;
  Instant created_at;
  std::optional<std::string> ended;  // Why it stopped: "the lead, planner, exited with code 1".
  std::optional<bool> ok;            // Whether that was a success; missing after `down`.
  uint64_t dead_letters = 0;
  uint64_t kept_volumes = 0;
  std::vector<AgentInfo> agents;
  std::vector<MailboxInfo> mailboxes;
  std::optional<double> box_seconds;  // Of all its agents.
  uint64_t approvals = 0;             // Messages that wait for a person.
  std::vector<std::string> warnings;  // Who waits for what, where that may be for ever.
  Usage usage;
  std::vector<BudgetInfo> budgets;  // Of those that have limits.
  std::optional<uint64_t> snapshots;
  std::string id;

  BH_FIELDS(name, id, state, lead, created_at, ended, ok, dead_letters, kept_volumes, agents,
            mailboxes, approvals, warnings, usage, budgets, box_seconds, snapshots)
  static wire::RecordNotes Notes() {
    return {"Session",
            "As `bulkhead ps --json` has it.",
            {{"id", "Stands for this session wherever its name can, and never for a later one."}}};
  }
};

struct PendingMessage {
  wire::MessageId id;
  std::string from;
  std::string to;
  wire::Body body;
  std::vector<wire::Attachment> artifacts;
  bool request = false;
  Instant at;

  BH_FIELDS(id, from, to, body, artifacts, request, at)
  static wire::RecordNotes Notes() {
    return {"PendingMessage", "A message that waits for a person to approve it."};
  }
};

struct DeadLetter {
  wire::MessageId id;
  std::string from;
  std::string to;
  wire::Body body;
  std::vector<wire::Attachment> artifacts;
  uint32_t attempt = 0;
  wire::Ended ended = wire::Ended::kLost;
  std::string error;

  BH_FIELDS(id, from, to, body, artifacts, attempt, ended, error)
  static wire::RecordNotes Notes() {
    return {"DeadLetter", "A message that ran out of attempts, or lost its receiver."};
  }
};

}  // namespace bulkhead::core
