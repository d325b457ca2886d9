#pragma once

// What is stored of a message that has not ended, apart from its content: where it is, who holds
// it, and how its attempts went.

#include <optional>
#include <string>
#include <vector>

#include "protocol/control/events.h"

namespace bulkhead::core {

enum class MessageKind { kPlain, kRequest, kReply };
BH_ENUM_NAMES(MessageKind, "plain", "request", "reply")

enum class MessageStage {
  kQueued,     // In the backlog, never delivered.
  kFront,      // Never delivered, but not in the backlog, which was empty.
  kHeld,       // By a client or a life.
  kReturned,   // Back in its mailbox, and ready unless it is `due` later.
  kForwarded,  // A request that waits for the answer to `next`.
  kFanned,     // A topic's message, which waits for its copies.
  kPending,    // In no mailbox until a person approves it.
};
BH_ENUM_NAMES(MessageStage, "queued", "front", "held", "returned", "forwarded", "fanned", "pending")

// What a link allows to cross it, in either direction.
struct Allowance {
  bool artifacts = true;
  std::optional<uint64_t> max_size;

  BH_FIELDS(artifacts, max_size)
};

// The last delivery of a message.
struct Delivery {
  std::string to;
  LifeId life{};
  std::optional<std::string> client;  // Nothing once the hold is the life's.
  Instant at;

  BH_FIELDS(to, life, client, at)
};

// How an attempt, or a whole message, came to its end.
struct AttemptResult {
  wire::Ended ended = wire::Ended::kAnswered;
  std::optional<int32_t> exit_code;
  std::optional<int32_t> signal;
  std::optional<std::string> error;  // Present unless it succeeded.

  BH_FIELDS(ended, exit_code, signal, error)
};

// A message and its causes. Only a session that has a budget keeps these.
struct Chain {
  uint64_t length = 0;
  std::vector<std::string> senders;  // The last few, back to where the very last came before.

  BH_FIELDS(length, senders)
};

struct MessageRecord {
  MessageId id;
  MessageKind kind = MessageKind::kPlain;
  std::string from;
  std::string to;
  std::string mailbox;
  std::optional<std::string> base;  // The template that it asks for.
  uint64_t size = 0;
  MessageStage stage = MessageStage::kQueued;
  uint32_t attempt = 0;
  std::optional<Delivery> delivery;
  std::optional<Instant> due;            // When its hold or its back-off ends.
  std::optional<AttemptResult> finding;  // Of the last attempt that failed.
  std::optional<bool> reclaimable;  // Returned by a restart, so its holder may still settle it.

  std::optional<MessageId> copy_of;     // The topic's message, which has the content.
  std::optional<uint64_t> copies;       // How many of its copies have not ended.
  std::optional<MessageId> first_copy;  // Unless that has the id after this message's.
  std::optional<bool> taken;            // A reader has acknowledged its copy.

  // The members from here to `overdue` are for requests.
  std::optional<Allowance> reply_allowance;
  std::optional<bool> mail;
  std::optional<uint64_t> pieces;
  std::optional<uint64_t> streamed_bytes;
  std::optional<MessageId> next;
  std::optional<MessageId> origin;  // The first request of the chain that this one ends.
  std::optional<std::string> key;
  std::optional<MessageId> cause;  // Kept only if the reply comes as mail.
  std::optional<bool> overdue;     // It has timed out, and its holder has until `due` to reply.

  std::optional<Chain> chain;

  BH_FIELDS(id, kind, from, to, mailbox, base, size, stage, attempt, delivery, due, finding,
            reclaimable, copy_of, copies, reply_allowance, mail, pieces, streamed_bytes, next,
            origin, first_copy, chain, taken, key, cause, overdue)
};

}  // namespace bulkhead::core
