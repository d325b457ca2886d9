#pragma once

// An agent's operations, but for moving artifacts. Each names its `op` and its answer. A call
// without `timeout_ms` waits for ever; one whose time passes fails with kTimeout, unless it says
// otherwise.

#include <variant>

#include "protocol/wire/messages.h"

namespace bulkhead::wire {

struct Empty {
  BH_FIELDS()
};

struct Peer {
  std::string name;
  std::string kind;  // agent, queue, topic, board, service or operator.
  std::optional<std::string> description;
  std::optional<bool> replies;  // These three are present when the link restricts them.
  std::optional<bool> artifacts;
  std::optional<uint64_t> max_size;
  std::optional<std::vector<std::string>> templates;  // That a message may choose from.
  std::optional<bool> approve;                        // A person releases each message.

  BH_FIELDS(name, kind, description, replies, artifacts, max_size, templates, approve)
};

struct Whoami {
  static constexpr std::string_view kOp = "whoami";
  struct Answer {
    std::string name;
    std::string session;
    std::vector<Peer> send_to;    // Boards that it may write are here,
    std::vector<Peer> hear_from;  // and those that it may read are here.
    uint64_t max_body = 0;

    BH_FIELDS(name, session, send_to, hear_from, max_body)
  };

  BH_FIELDS()
};

// Waits while the mailbox is full, and then fails with kFull.
struct Send {
  static constexpr std::string_view kOp = "send";
  struct Answer {
    MessageId message;

    BH_FIELDS(message)
  };

  std::string to;
  Body body;
  std::vector<Attachment> artifacts;
  // A repeat gives the first message's id and sends nothing. With other content it fails with
  // kConflict, unless it is an agent's in a later attempt or life.
  std::optional<std::string> key;
  std::optional<MessageId> cause;
  std::optional<Duration> timeout_ms;
  std::optional<std::string> template_;  // Which of a fresh agent's it runs in.

  BH_FIELDS(to, body, artifacts, key, cause, timeout_ms, template_)
};

// Fails with kTimeout and Failure::request when no reply comes in time. When the request ends
// without an answer, it fails with kDead, kGone, kCancelled, kRejected or kDeadlock, and
// Failure::reply.
struct Ask {
  static constexpr std::string_view kOp = "ask";
  struct Answer {
    MessageId message;
    std::optional<Reply> reply;  // Unless detached.

    BH_FIELDS(message, reply)
  };

  std::string to;
  Body body;
  std::vector<Attachment> artifacts;
  std::optional<std::string> key;
  std::optional<MessageId> cause;
  std::optional<Duration> timeout_ms;
  std::optional<bool> detach;
  std::optional<bool> mail;  // With `detach`: the reply also comes as mail.
  std::optional<std::string> template_;
  std::optional<bool> notices;  // While it waits, the broker may send a Notice.

  BH_FIELDS(to, body, artifacts, key, cause, timeout_ms, detach, mail, template_, notices)
};

// Answers once all the requests have ended, or with `any` once one has. A timeout is a failure
// with Failure::pending. An answer holds a few MiB at most, so `pending` may name replies that are
// ready: wait for those again.
struct Wait {
  static constexpr std::string_view kOp = "wait";
  struct Answer {
    std::vector<Reply> replies;  // In the order of `messages`.
    std::vector<MessageId> pending;

    BH_FIELDS(replies, pending)
  };

  std::vector<MessageId> messages;
  std::optional<bool> any;
  std::optional<Duration> timeout_ms;
  std::optional<MessageId> cause;  // The held message whose work waits for this.
  std::optional<bool> notices;     // As in Ask.

  BH_FIELDS(messages, any, timeout_ms, cause, notices)
};

// Ends a message of the caller's that is queued or held. Cancelling one that has ended succeeds.
struct Cancel {
  static constexpr std::string_view kOp = "cancel";
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

// Where a message of the caller's is.
struct Status {
  static constexpr std::string_view kOp = "status";
  struct Answer {
    MessageId message;
    MessageState state = MessageState::kQueued;
    std::string to;
    uint32_t attempt = 0;
    std::optional<std::string> holder;  // The last one.
    std::optional<Ended> ended;
    std::optional<std::string> reason;  // Why it failed, or why its last attempt did.
    std::optional<Stall> stall;

    BH_FIELDS(message, state, to, attempt, holder, ended, reason, stall)
  };

  MessageId message;

  BH_FIELDS(message)
};

// Holds what it returns. At its timeout it succeeds with no messages.
struct Recv {
  static constexpr std::string_view kOp = "recv";
  struct Answer {
    std::vector<Message> messages;

    BH_FIELDS(messages)
  };

  std::optional<Duration> timeout_ms;
  std::optional<uint32_t> max;      // 1 by default.
  std::optional<std::string> from;  // A sender, a queue or a topic.
  // The client handles one message at a time, and cannot go on while a call waits that names that
  // message as its `cause`. Only among such clients is a cycle of waits a deadlock.
  std::optional<bool> serial;

  BH_FIELDS(timeout_ms, max, from, serial)
};

// Answers a held request. It has failed when it has an error, a signal or an exit code but 0.
struct Respond {
  static constexpr std::string_view kOp = "reply";
  using Answer = Empty;

  MessageId message;
  Body body;
  std::vector<Attachment> artifacts;
  std::optional<int32_t> exit_code;
  std::optional<int32_t> signal;
  std::optional<std::string> error;
  std::optional<bool> streamed;

  BH_FIELDS(message, body, artifacts, exit_code, signal, error, streamed)
};

// Settles held messages that are not requests. Settling one again succeeds and changes nothing;
// settling one that has since gone to another reader fails with kNotHeld.
struct Ack {
  static constexpr std::string_view kOp = "ack";
  using Answer = Empty;

  std::vector<MessageId> messages;

  BH_FIELDS(messages)
};

// Gives a held message back, to be tried again after a back-off or to become a dead letter.
struct Nack {
  static constexpr std::string_view kOp = "nack";
  using Answer = Empty;

  MessageId message;
  std::optional<int32_t> exit_code;
  std::optional<int32_t> signal;
  std::optional<std::string> error;

  BH_FIELDS(message, exit_code, signal, error)
};

// Passes a hold from the client to the agent's life, so that it outlasts the client.
struct Hold {
  static constexpr std::string_view kOp = "hold";
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

// Starts a held message's lease again.
struct Renew {
  static constexpr std::string_view kOp = "renew";
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

// Answers once the caller's life no longer holds the message, so that work on it can stop.
struct WatchHold {
  static constexpr std::string_view kOp = "watch_hold";
  struct Answer {
    Ended ended = Ended::kAnswered;  // kAnswered: the life itself settled or forwarded it.
    std::optional<bool> grace;       // It has timed out, and the holder may still reply.

    BH_FIELDS(ended, grace)
  };

  MessageId message;
  std::optional<Duration> timeout_ms;
  // At a request's message_timeout, the holder will reply at once with what it has so far. The
  // request still ends as timed out, but with that body.
  std::optional<bool> grace;

  BH_FIELDS(message, timeout_ms, grace)
};

// Passes a piece of a held request's output to whoever follows it.
struct Stream {
  static constexpr std::string_view kOp = "stream";
  using Answer = Empty;

  MessageId message;
  Bytes data;

  BH_FIELDS(message, data)
};

// Answers with the pieces after the first `after`, once there is one or the request has ended.
struct Follow {
  static constexpr std::string_view kOp = "follow";
  struct Answer {
    std::vector<Bytes> pieces;
    uint64_t next = 0;   // The `after` of the next call.
    bool ended = false;  // No more will come; `wait` has the reply.

    BH_FIELDS(pieces, next, ended)
  };

  MessageId message;
  uint64_t after = 0;
  std::optional<Duration> timeout_ms;
  std::optional<MessageId> cause;  // As in Wait.
  std::optional<bool> notices;     // As in Ask.

  BH_FIELDS(message, after, timeout_ms, cause, notices)
};

// On another version it fails with kConflict, and Failure::current if the key exists.
struct BoardSet {
  static constexpr std::string_view kOp = "board_set";
  struct Answer {
    uint64_t version = 0;

    BH_FIELDS(version)
  };

  std::string board;
  std::string key;
  Body value;
  std::vector<Attachment> artifacts;
  std::optional<uint64_t> if_version;  // 0: only if the key does not exist.
  std::optional<bool> deleted;         // Deletes the key.

  BH_FIELDS(board, key, value, artifacts, if_version, deleted)
};

struct BoardGet {
  static constexpr std::string_view kOp = "board_get";
  struct Answer {
    std::optional<BoardEntry> entry;
    uint64_t revision = 0;  // The board's, to watch from.

    BH_FIELDS(entry, revision)
  };

  std::string board;
  std::string key;

  BH_FIELDS(board, key)
};

struct BoardList {
  static constexpr std::string_view kOp = "board_list";
  struct Answer {
    std::vector<BoardEntry> entries;  // By key.
    uint64_t revision = 0;
    bool more = false;  // Call again, with the last key as `after`.

    BH_FIELDS(entries, revision, more)
  };

  std::string board;
  std::optional<std::string> prefix;
  std::optional<std::string> after;

  BH_FIELDS(board, prefix, after)
};

// Answers with the writes after revision `after` (by default, the present one), once there is one.
struct BoardWatch {
  static constexpr std::string_view kOp = "board_watch";
  struct Answer {
    std::vector<BoardEntry> entries;  // May be empty, when many writes were to other keys.
    uint64_t revision = 0;            // The `after` of the next call.

    BH_FIELDS(entries, revision)
  };

  std::string board;
  std::optional<std::string> key;
  std::optional<uint64_t> after;
  std::optional<Duration> timeout_ms;

  BH_FIELDS(board, key, after, timeout_ms)
};

// Answers once the client has the lock, which it keeps until it unlocks or ends.
struct Lock {
  static constexpr std::string_view kOp = "lock";
  using Answer = Empty;

  std::string board;
  std::string key;
  std::optional<Duration> timeout_ms;
  std::optional<MessageId> cause;  // As in Wait.

  BH_FIELDS(board, key, timeout_ms, cause)
};

struct Unlock {
  static constexpr std::string_view kOp = "unlock";
  using Answer = Empty;

  std::string board;
  std::string key;

  BH_FIELDS(board, key)
};

// A message that a step sends.
struct StepSend {
  std::string to;
  Body body;
  std::vector<Attachment> artifacts;
  std::optional<std::string> key;
  std::optional<MessageId> cause;
  std::optional<bool> request;
  std::optional<bool> mail;
  // A held message that this one settles and carries on. If that is a request then so is this,
  // and the answer to this is its reply.
  std::optional<MessageId> forwards;
  std::optional<std::string> template_;

  BH_FIELDS(to, body, artifacts, key, cause, request, mail, forwards, template_)
};

// All of it happens, or none. Like a send, it waits for room.
struct Step {
  static constexpr std::string_view kOp = "step";
  struct Answer {
    std::vector<MessageId> messages;  // One for each of `send`.
    std::vector<uint64_t> versions;   // One for each of `board_set`.

    BH_FIELDS(messages, versions)
  };

  std::vector<MessageId> ack;
  std::vector<Nack> nack;
  std::vector<Respond> reply;
  std::vector<StepSend> send;
  std::vector<BoardSet> board_set;
  std::optional<Duration> timeout_ms;

  BH_FIELDS(ack, nack, reply, send, board_set, timeout_ms)
};

// Ends a named instance that the caller created, and answers once it has ended.
struct Stop {
  static constexpr std::string_view kOp = "stop";
  using Answer = Empty;

  std::string instance;

  BH_FIELDS(instance)
};

// The client ends: its holds and locks are released, and its outcomes are forgotten.
struct Bye {
  static constexpr std::string_view kOp = "bye";
  using Answer = Empty;

  BH_FIELDS()
};

using Command = std::variant<Recv, Respond, Ask, Send, Ack, Nack, Step, Wait, Cancel, Status, Hold,
                             Renew, WatchHold, Stream, Follow, BoardSet, BoardGet, BoardList,
                             BoardWatch, Lock, Unlock, Stop, Whoami, Bye>;

}  // namespace bulkhead::wire
