#pragma once

// The web API's forms of the operator's messages. Ids and refs can be guessed, so the holder of a
// session's token is shown a ticket with each, and must bring that back.

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "protocol/web/session_calls.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::web {

inline constexpr std::string_view kTicketText =
    "For a session's token: what came with the id or ref.";

struct TicketedAttachment : wire::Attachment {
  std::optional<std::string> ticket;

  BH_FIELDS_AFTER(wire::Attachment, ticket)
  static RecordNotes Notes() {
    RecordNotes notes = Attachment::Notes();
    notes.fields.push_back({"ticket", "What a session's token needs to fetch or attach it."});
    return notes;
  }
};

struct TicketedMessage : wire::Message {
  std::optional<std::string> ticket;

  BH_FIELDS_AFTER(wire::Message, ticket)
};

struct TicketedFailure : wire::Failure {
  std::optional<std::string> ticket;  // For its `request`.

  BH_FIELDS_AFTER(wire::Failure, ticket)
};

// The body of every response that is no success.
struct ErrorResponse {
  TicketedFailure error;

  BH_FIELDS(error)
};

struct PostedMessage : wire::Ask::Answer {
  std::string ticket;

  BH_FIELDS_AFTER(wire::Ask::Answer, ticket)
};

struct SendMessage : wire::Send {
  static constexpr Operation kOp =
      WebOperation(Send::kOp, "Send a message as the operator",
                   {HttpMethod::kPost, "send", "It is stored."}, wire::kAnyToken);
  using Answer = PostedMessage;
};

struct AskMessage : wire::Ask {
  static constexpr Operation kOp = WebOperation(
      Ask::kOp, "Send a request, and wait for its reply",
      {HttpMethod::kPost, "ask", "It is stored. Unless detached, it has the reply too."},
      wire::kAnyToken);
  using Answer = PostedMessage;
};

struct ReceiveMessages : wire::Recv {
  static constexpr Operation kOp{
      .name = Recv::kOp,
      .callers = CalledBy::kWeb,
      .tokens = wire::kAnyToken,
      .summary = "Take the operator's mail",
      .details =
          "Each message is acknowledged once the answer has left, unless it is a request or `hold` "
          "is set.",
      .route = {HttpMethod::kPost, "recv", "The oldest first; none when there are no more."}};
  struct Answer {
    std::vector<TicketedMessage> messages;

    BH_FIELDS(messages)
  };

  bool hold = false;

  BH_FIELDS_AFTER(wire::Recv, hold)
};

struct AckMessage {
  static constexpr Operation kOp = WebOperation(wire::Ack::kOp, "Settle a message that `recv` held",
                                                {HttpMethod::kPost, "messages/{message}/ack"});
  using Answer = wire::Empty;

  std::optional<wire::MessageId> message;
  std::optional<std::string> ticket;  // It came with the message, and the administrator needs none.

  BH_FIELDS(message, ticket)
  static RecordNotes Notes() { return {.fields = {{.key = "ticket", .in_routes = false}}}; }
};

struct AwaitReply {
  static constexpr Operation kOp = WebOperation(
      wire::Wait::kOp, "Wait for the reply to a request",
      {HttpMethod::kGet, "messages/{message}/reply", "How it ended."}, wire::kTokensWithTicket);
  struct Answer {
    wire::Reply reply;  // Under a key, since its `id` and `ok` would meet a socket frame's.

    BH_FIELDS(reply)
  };

  wire::MessageId message;
  std::optional<Duration> timeout_ms;
  std::optional<bool> notices;

  BH_FIELDS(message, timeout_ms, notices)
  static RecordNotes Notes() { return {.fields = {{.key = "notices", .in_routes = false}}}; }
};

struct ReadStream {
  static constexpr Operation kOp =
      WebOperation("stream", "The answer to a request, as far as it has been streamed",
                   {HttpMethod::kGet, "messages/{message}/stream", "What came after the cursor."},
                   wire::kTokensWithTicket);
  struct Answer {
    wire::Body data;
    uint64_t cursor = 0;
    bool ended = false;

    BH_FIELDS(data, cursor, ended)
  };

  wire::MessageId message;
  uint64_t cursor = 0;
  bool follow = false;
  std::optional<bool> notices;

  BH_FIELDS(message, cursor, follow, notices)
  static RecordNotes Notes() {
    return {.fields = {{"follow", control::kFollowText}, {.key = "notices", .in_routes = false}}};
  }
};

using WebMessageCalls =
    std::tuple<SendMessage, AskMessage, ReceiveMessages, AckMessage, AwaitReply, ReadStream>;

}  // namespace bulkhead::web
