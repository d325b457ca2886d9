#pragma once

// An agent's operations, but for moving artifacts. The operator has them too. A call without
// `timeout_ms` waits for ever; one whose time passes fails with kTimeout, unless it says otherwise.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "protocol/wire/board_calls.h"
#include "protocol/wire/messages.h"
#include "protocol/wire/operation.h"

namespace bulkhead::wire {

struct Peer {
  std::string name;
  std::string kind;
  std::optional<std::string> description;
  std::optional<bool> replies;  // These three are present when the link restricts them.
  std::optional<bool> artifacts;
  std::optional<uint64_t> max_size;
  std::optional<std::vector<std::string>> templates;
  std::optional<bool> approve;

  BH_FIELDS(name, kind, description, replies, artifacts, max_size, templates, approve)
  static RecordNotes Notes() {
    return {"Peer",
            "What is at the other end of one of a client's links.",
            {{"kind", "agent, queue, topic, board, service or operator."},
             {.key = "replies", .absent = "true"},
             {.key = "artifacts", .absent = "true"},
             {"templates", "Those that a message may choose from."},
             {"approve", "A person releases each message."}}};
  }
};

struct Whoami {
  static constexpr Operation kOp{.name = "whoami",
                                 .callers = CalledBy::kAgents,
                                 .summary = "This client's name and session, and whom it may reach",
                                 .method = {"whoami"}};
  struct Answer {
    std::string name;
    std::string session;
    std::vector<Peer> send_to;
    std::vector<Peer> hear_from;
    uint64_t max_body = 0;

    BH_FIELDS(name, session, send_to, hear_from, max_body)
    static RecordNotes Notes() {
      return {"Identity",
              "Who a client is, and its links.",
              {{"send_to", "With the boards that it may write."},
               {"hear_from", "With the boards that it may read."}}};
    }
  };

  BH_FIELDS()
};

// The part of the answer to `whoami` that changes from moment to moment.
struct MailCount {
  uint64_t mail = 0;  // Messages that are ready for the caller, some of which others may take.

  BH_FIELDS(mail)
};

// Sends a message. It waits while the mailbox is full, and at its timeout fails with kFull.
struct Send {
  static constexpr Operation kOp{"send", CalledBy::kAgents};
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
  std::optional<std::string> template_;  // Which of a fresh agent's templates it runs in.

  BH_FIELDS(to, body, artifacts, key, cause, timeout_ms, template_)
  static RecordNotes Notes() {
    return {.fields = {{.key = "to", .required = true, .pattern = kInstancePattern}}};
  }
};

// Sends a request and waits for the reply. It fails with kTimeout and Failure::request when none
// comes in time. When the request ends without an answer, it fails with kDead, kGone, kCancelled,
// kRejected or kDeadlock, and Failure::reply.
struct Ask {
  static constexpr Operation kOp{"ask", CalledBy::kAgents};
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
  static RecordNotes Notes() {
    return {.fields = {{.key = "to", .required = true, .pattern = kInstancePattern},
                       {.key = "notices", .in_routes = false}}};
  }
};

// Answers once all the requests have ended, or with `any` once one has. A timeout is a failure
// with Failure::pending. An answer holds a few MiB at most, so `pending` may name replies that are
// ready: wait for those again.
struct Wait {
  static constexpr Operation kOp{"wait", CalledBy::kAgents};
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

// The message must be one that the caller sent. Cancelling one that has ended succeeds.
struct Cancel {
  static constexpr Operation kOp{.name = "cancel",
                                 .callers = CalledBy::kAgents,
                                 .tokens = kTokensWithTicket,
                                 .summary = "End a message that is queued or held",
                                 .route = {HttpMethod::kPost, "messages/{message}/cancel"},
                                 .method = {"cancel", 1}};
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

// The message must be one that the caller sent.
struct Status {
  static constexpr Operation kOp{.name = "status",
                                 .callers = CalledBy::kAgents,
                                 .tokens = kTokensWithTicket,
                                 .summary = "Where a message is",
                                 .route = {HttpMethod::kGet, "messages/{message}", "Its state."},
                                 .method = {"status", 1}};
  struct Answer {
    MessageId message;
    MessageState state = MessageState::kQueued;
    std::string to;
    uint32_t attempt = 0;
    std::optional<std::string> holder;
    std::optional<Ended> ended;
    std::optional<std::string> reason;
    std::optional<Stall> stall;

    BH_FIELDS(message, state, to, attempt, holder, ended, reason, stall)
    static RecordNotes Notes() {
      return {"Status",
              "Where a message is.",
              {{.key = "message", .in_libraries = false},
               {"holder", "The last to hold it."},
               {"reason", "Why it failed, or why its last attempt did."}}};
    }
  };

  MessageId message;

  BH_FIELDS(message)
};

// Takes mail, which the client then holds. At its timeout it succeeds with no messages.
struct Recv {
  static constexpr Operation kOp{"recv", CalledBy::kAgents};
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
  static RecordNotes Notes() {
    return {.fields = {{.key = "max", .least = 1},
                       {.key = "from", .pattern = kInstancePattern},
                       {.key = "serial", .in_routes = false}}};
  }
};

// The request has failed when its reply has an error, a signal or an exit code but 0.
struct Respond {
  static constexpr Operation kOp{.name = "reply",
                                 .callers = CalledBy::kAgents,
                                 .tokens = kTokensWithTicket,
                                 .summary = "Answer a request that `recv` gave",
                                 .route = {HttpMethod::kPost, "messages/{message}/reply"}};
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
  static constexpr Operation kOp{"ack", CalledBy::kAgents};
  using Answer = Empty;

  std::vector<MessageId> messages;

  BH_FIELDS(messages)
};

// Gives a held message back, to be tried again after a back-off or to become a dead letter.
struct Nack {
  static constexpr Operation kOp{"nack", CalledBy::kAgents};
  using Answer = Empty;

  MessageId message;
  std::optional<int32_t> exit_code;
  std::optional<int32_t> signal;
  std::optional<std::string> error;

  BH_FIELDS(message, exit_code, signal, error)
};

// Passes a hold from the client to the agent's life, so that it outlasts the client.
struct Hold {
  static constexpr Operation kOp{"hold", CalledBy::kAgents};
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

struct Renew {
  static constexpr Operation kOp{.name = "renew",
                                 .callers = CalledBy::kAgents,
                                 .summary = "Start a held message's lease again",
                                 .method = {"renew", 1}};
  using Answer = Empty;

  MessageId message;

  BH_FIELDS(message)
};

// Answers once the caller's life no longer holds the message, so that work on it can stop.
struct WatchHold {
  static constexpr Operation kOp{"watch_hold", CalledBy::kAgents};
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
  static constexpr Operation kOp{"stream", CalledBy::kAgents};
  using Answer = Empty;

  MessageId message;
  Bytes data;

  BH_FIELDS(message, data)
};

// Answers with the pieces after the first `after`, once there is one or the request has ended.
struct Follow {
  static constexpr Operation kOp{"follow", CalledBy::kAgents};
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

// Settles, sends and writes boards together, or not at all. Like a send, it waits for room.
struct Step {
  static constexpr Operation kOp{"step", CalledBy::kAgents};
  struct Answer {
    std::vector<MessageId> messages;
    std::vector<uint64_t> versions;

    BH_FIELDS(messages, versions)
    static RecordNotes Notes() {
      return {"Stepped",
              "What a step has done.",
              {{"messages", "An id for each `send`."},
               {"versions", "One for each `board_set` and `board_delete`."}}};
    }
  };

  std::vector<MessageId> ack;
  std::vector<Nack> nack;
  std::vector<Respond> reply;
  std::vector<StepSend> send;
  std::vector<BoardSet> board_set;
  std::optional<Duration> timeout_ms;

  BH_FIELDS(ack, nack, reply, send, board_set, timeout_ms)
};

// The caller must have created the instance. The answer comes once that has ended.
struct Stop {
  static constexpr Operation kOp{.name = "stop",
                                 .callers = CalledBy::kAgents,
                                 .summary = "End a named instance, such as `coder.auth`",
                                 .method = {"stop", 1}};
  using Answer = Empty;

  std::string instance;

  BH_FIELDS(instance)
};

// The client ends: its holds and locks are released, and its outcomes are forgotten.
struct Bye {
  static constexpr Operation kOp{"bye", CalledBy::kAgents};
  using Answer = Empty;

  BH_FIELDS()
};

// The operations that a core does. DecodeCall tries them in this order, so the commonest are first.
using AgentCall = std::variant<Recv, Respond, Ask, Send, Ack, Nack, Step, Wait, Cancel, Status,
                               Hold, Renew, WatchHold, Stream, Follow, BoardSet, BoardGet,
                               BoardList, BoardWatch, Lock, Unlock, Stop, Whoami, Bye>;

}  // namespace bulkhead::wire
