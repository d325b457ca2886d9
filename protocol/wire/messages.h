#pragma once

// What agents hand to each other. Member names are the wire's keys; docs/wire.md explains them.

#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "protocol/wire/fields.h"
#include "protocol/wire/values.h"

namespace bulkhead::wire {

enum class ArtifactKind { kFile, kTree };
BH_ENUM_NAMES(ArtifactKind, "file", "tree")

// A sender gives `name` and `ref`; the broker fills in the rest from what it stored.
struct Attachment {
  std::string name;  // One path component, unique in its message.
  std::string ref;   // "sha256:" and 64 hex digits.
  uint64_t size = 0;
  ArtifactKind kind = ArtifactKind::kFile;
  bool executable = false;  // For a file, since its ref names the content alone. The sender's word.

  bool operator==(const Attachment&) const = default;
  BH_FIELDS(name, ref, size, kind, executable)
};

// How the work on a message ended.
enum class Ended {
  kAnswered,   // A reply or an acknowledgement, with no exit code.
  kExit,       // A command exited; see exit_code.
  kSignal,     // A command was killed; see signal.
  kRejected,   // A nack; or, before any attempt, a person who did not approve it.
  kTimeout,    // message_timeout, a lease, or the life's timeout.
  kCancelled,  // By its sender.
  kLost,       // Its holder ended without settling it.
  kGone,       // Its receiver has exited for good.
  kMemory,     // Its holder hit that limit, like the next two.
  kProcesses,
  kDisk,
  kDeadlock,  // Its asker's wait closed a cycle.
  kUnknown,
};
BH_ENUM_NAMES(Ended, "answered", "exit", "signal", "rejected", "timeout", "cancelled", "lost",
              "gone", "memory", "processes", "disk", "deadlock", "unknown")

// The end of a request: its answer, or the broker's word that there will be none.
struct Reply {
  MessageId id;      // The request's.
  std::string from;  // Who answered, or else who last held it or was meant to.
  Body body;
  std::vector<Attachment> artifacts;
  bool ok = true;
  Ended ended = Ended::kAnswered;
  std::optional<int32_t> exit_code;
  std::optional<int32_t> signal;
  std::optional<std::string> error;  // Why it is not ok, in words.
  uint32_t attempt = 0;
  Duration duration_ms{};        // Of the last attempt.
  std::optional<bool> streamed;  // The body repeats what `follow` gave.

  BH_FIELDS(id, from, body, artifacts, ok, ended, exit_code, signal, error, attempt, duration_ms,
            streamed)
};

struct Message {
  MessageId id;
  std::string from;
  std::string to;  // As the sender addressed it: an agent, a replica, a queue or a topic.
  Body body;
  std::vector<Attachment> artifacts;
  uint32_t attempt = 0;
  bool request = false;  // It is settled by a reply.
  std::optional<MessageId> cause;
  std::optional<Duration> lease_ms;  // It must be renewed this often.
  // For a reply that comes as mail: the request, and why it failed if it did.
  std::optional<MessageId> reply_to;
  std::optional<std::string> error;
  std::optional<bool> rejected;  // It only tells that `reply_to`, no request, was not approved.

  BH_FIELDS(id, from, to, body, artifacts, attempt, request, cause, lease_ms, reply_to, error,
            rejected)
};

// Why a request makes no progress: its reader is paused, or waits for an agent that is.
struct Stall {
  std::string cause;  // budget or pause.
  std::string message;

  BH_FIELDS(cause, message)
};

// pending: it waits for a person's approval.
enum class MessageState { kQueued, kHeld, kDone, kDead, kPending, kUnknown };
BH_ENUM_NAMES(MessageState, "queued", "held", "done", "dead", "pending", "unknown")

struct BoardEntry {
  std::string key;
  Body value;
  std::vector<Attachment> artifacts;
  uint64_t version = 0;   // Counts the writes to this key.
  uint64_t revision = 0;  // Counts the writes to the board.
  std::string by;
  std::optional<bool> deleted;

  BH_FIELDS(key, value, artifacts, version, revision, by, deleted)
};

}  // namespace bulkhead::wire
