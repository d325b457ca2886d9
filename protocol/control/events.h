#pragma once

// The journal's events. Each is stored, and read by `trace`, as a map that starts with the keys of
// EventHeader.

#include "protocol/control/reports.h"
#include "protocol/wire/messages.h"

namespace bulkhead::core {

using wire::MessageId;

// Counts a session's lives from 1. The operator's is 0, and never ends.
enum class LifeId : uint64_t {};

struct EventHeader {
  std::string_view event;
  Instant at;

  BH_FIELDS(event, at)
};

// Also the stored content of the message, for as long as it may be delivered.
struct Sent {
  static constexpr std::string_view kEvent = "sent";

  MessageId id;
  std::string from;
  std::string to;
  wire::Body body;
  std::vector<wire::Attachment> artifacts;
  bool request = false;
  std::optional<MessageId> cause;
  std::optional<std::string> key;
  std::optional<MessageId> reply_to;  // For a reply that comes as mail, like `error`.
  std::optional<std::string> error;
  std::optional<bool> rejected;

  BH_FIELDS(id, from, to, body, artifacts, request, cause, key, reply_to, error, rejected)
};

struct Delivered {
  static constexpr std::string_view kEvent = "delivered";

  MessageId id;
  std::string to;
  uint32_t attempt = 0;
  std::optional<MessageId> copy_of;  // Each reader of a topic gets a copy with an id of its own.

  BH_FIELDS(id, to, attempt, copy_of)
};

// A held message went back to its mailbox, or a dead letter was retried.
struct Returned {
  static constexpr std::string_view kEvent = "returned";

  MessageId id;
  std::string from;
  std::string error;

  BH_FIELDS(id, from, error)
};

// The end of a message, as the event "replied", "acked", "cancelled", "failed" or "dead". Also what
// is stored of it from then on.
struct Settled : wire::Reply {
  std::string to;       // Its sender, to whom a reply goes.
  std::string address;  // Where it was sent.
  bool request = false;
  LifeId life{};                   // That last held it.
  std::optional<bool> unanswered;  // The broker ended it, not its holder.
  std::optional<bool> dead;        // It, or what it was forwarded as, became a dead letter.
  std::optional<uint64_t> pieces;  // How many were streamed.

  BH_FIELDS(id, from, to, address, request, body, artifacts, ok, ended, exit_code, signal, error,
            attempt, duration_ms, streamed, life, unanswered, dead, pieces)
};

struct Denied {
  static constexpr std::string_view kEvent = "denied";

  std::string from;
  std::string to;
  std::string error;

  BH_FIELDS(from, to, error)
};

struct ApprovalChanged {
  static constexpr std::string_view kEvent = "approval";

  MessageId id;
  std::string from;
  std::string to;
  std::string state;  // waiting, approved or rejected.
  std::optional<std::string> reason;

  BH_FIELDS(id, from, to, state, reason)
};

// A call of `from`'s was failed, since it would have waited for ever.
struct Deadlocked {
  static constexpr std::string_view kEvent = "deadlock";

  std::string from;
  std::vector<std::string> cycle;  // Starts and ends with `from`.
  std::string error;

  BH_FIELDS(from, cycle, error)
};

struct BudgetChanged {
  static constexpr std::string_view kEvent = "budget";

  std::optional<std::string> agent;  // Missing for the session's.
  std::string state;                 // spent or set.
  std::string text;

  BH_FIELDS(agent, state, text)
};

// Also what `board_watch` reads.
struct BoardWritten : wire::BoardEntry {
  static constexpr std::string_view kEvent = "board";

  std::string board;

  BH_FIELDS(board, key, value, artifacts, version, revision, by, deleted)
};

struct LockChanged {
  static constexpr std::string_view kEvent = "lock";

  std::string board;
  std::string key;
  std::string by;
  bool locked = false;

  BH_FIELDS(board, key, by, locked)
};

struct LifeStarted {
  static constexpr std::string_view kEvent = "started";

  std::string agent;
  LifeId life{};
  std::optional<std::string> template_;  // Unless that is its agent's first.

  BH_FIELDS(agent, life, template_)
};

// A provider was down, so a life goes to the next kind in its agent's `sandbox`.
struct FellBack {
  static constexpr std::string_view kEvent = "fallback";

  std::string agent;
  LifeId life{};
  std::string from;
  std::string to;
  std::string why;

  BH_FIELDS(agent, life, from, to, why)
};

struct LifeEnded {
  static constexpr std::string_view kEvent = "ended";

  std::string agent;
  LifeId life{};
  std::string how;  // Follows the name: "exited with code 3", "could not start: ...".
  bool ok = false;  // It exited with 0, or was stopped on purpose.
  std::optional<int32_t> exit_code;
  std::optional<Duration> restart_in_ms;

  BH_FIELDS(agent, life, how, ok, exit_code, restart_in_ms)
};

struct SessionChanged {
  static constexpr std::string_view kEvent = "session";

  std::string state;  // running, changed, paused, resumed or stopped.
  std::optional<std::string> why;
  std::optional<Usage> usage;  // When it has stopped.

  BH_FIELDS(state, why, usage)
};

}  // namespace bulkhead::core
