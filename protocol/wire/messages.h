#pragma once

// What agents hand to each other. Member names are the wire's keys.

#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "protocol/wire/fields.h"
#include "protocol/wire/notes.h"
#include "protocol/wire/values.h"

namespace bulkhead::wire {

enum class ArtifactKind { kFile, kTree };
BH_ENUM_NAMES(ArtifactKind, "file", "tree")

// A sender gives `name` and `ref`; the broker fills in the rest from what it stored.
struct Attachment {
  std::string name;
  std::string ref;
  uint64_t size = 0;
  ArtifactKind kind = ArtifactKind::kFile;
  bool executable = false;  // As the sender says, since a file's ref names the content alone.

  bool operator==(const Attachment&) const = default;
  BH_FIELDS(name, ref, size, kind, executable)
  static RecordNotes Notes() {
    return {"Attachment",
            "A stored file or folder.",
            {{"name", "One path component, unique in its message.", /*required=*/true},
             {.key = "ref", .required = true, .pattern = kRefPattern}}};
  }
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

struct Reply {
  MessageId id;
  std::string from;
  Body body;
  std::vector<Attachment> artifacts;
  bool ok = true;
  Ended ended = Ended::kAnswered;
  std::optional<int32_t> exit_code;
  std::optional<int32_t> signal;
  std::optional<std::string> error;
  uint32_t attempt = 0;
  Duration duration_ms{};
  std::optional<bool> streamed;

  BH_FIELDS(id, from, body, artifacts, ok, ended, exit_code, signal, error, attempt, duration_ms,
            streamed)
  static RecordNotes Notes() {
    return {"Reply",
            "The end of a request: its answer, or the broker's word that there will be none.",
            {{"id", "The request's."},
             {"from", "Who answered, or else who last held the request or was meant to."},
             {"error", "Why it is not ok, in words."},
             {"duration_ms", "Of the last attempt."},
             {"streamed", "The body repeats what `follow` gave."}}};
  }
};

struct Message {
  MessageId id;
  std::string from;
  std::string to;
  Body body;
  std::vector<Attachment> artifacts;
  uint32_t attempt = 0;
  bool request = false;
  std::optional<MessageId> cause;
  std::optional<Duration> lease_ms;
  std::optional<MessageId> reply_to;
  std::optional<std::string> error;
  std::optional<bool> rejected;

  BH_FIELDS(id, from, to, body, artifacts, attempt, request, cause, lease_ms, reply_to, error,
            rejected)
  static RecordNotes Notes() {
    return {"Message",
            "A message, as its receiver gets it.",
            {{"to", "As the sender addressed it: an agent, a replica, a queue or a topic."},
             {.key = "attempt", .absent = "1"},
             {"request", "A request is settled by `reply`, and anything else by `ack`."},
             {"lease_ms", "The hold must be renewed this often."},
             {"reply_to", "For a reply that comes as mail: the request."},
             {"error", "For a reply that comes as mail: why the request failed."},
             {"rejected", "It only tells that `reply_to`, no request, was not approved."}}};
  }
};

struct Stall {
  std::string cause;
  std::string message;

  BH_FIELDS(cause, message)
  static RecordNotes Notes() {
    return {"Stall",
            "Why a request makes no progress: a pause or a spent budget holds the work up.",
            {{.key = "cause", .choices = {"pause", "budget"}}}};
  }
};

// A message is pending while it waits for a person's approval.
enum class MessageState { kQueued, kHeld, kDone, kDead, kPending, kUnknown };
BH_ENUM_NAMES(MessageState, "queued", "held", "done", "dead", "pending", "unknown")

struct BoardEntry {
  std::string key;
  Body value;
  std::vector<Attachment> artifacts;
  uint64_t version = 0;
  uint64_t revision = 0;
  std::string by;
  std::optional<bool> deleted;

  BH_FIELDS(key, value, artifacts, version, revision, by, deleted)
  static RecordNotes Notes() {
    return {"Entry",
            "A key of a board.",
            {{"version", "Counts the writes to the key."},
             {"revision", "Counts the writes to the board."},
             {.key = "deleted", .absent = "false"}}};
  }
};

}  // namespace bulkhead::wire
