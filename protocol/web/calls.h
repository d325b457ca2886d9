#pragma once

// The operations that `bulkhead web` has of its own, or in another shape than the broker's. One
// that it passes on as it is has its route in its own declaration instead.

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "protocol/control/operations.h"
#include "protocol/link/folder_listing.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::web {

using wire::CalledBy;
using wire::Grant;
using wire::HttpMethod;
using wire::Operation;
using wire::RecordNotes;

inline constexpr std::string_view kBytesType = "application/octet-stream";
inline constexpr std::string_view kDownload =
    "The bytes, as an attachment that a browser saves and does not run.";
inline constexpr std::string_view kTicketText =
    "For a session's token: what came with the id or ref.";

// Ids and refs can be guessed, so the holder of a session's token is shown a ticket with each.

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

// The server.

struct ReportMetrics : wire::Empty {
  static constexpr Operation kOp{.name = "metrics",
                                 .callers = CalledBy::kWeb,
                                 .summary = "Prometheus metrics",
                                 .route = {.method = HttpMethod::kGet,
                                           .path = "/metrics",
                                           .answer = "In the text format.",
                                           .gives = "text/plain"}};
  using Answer = wire::Empty;
};

struct ReportHealth : wire::Empty {
  static constexpr Operation kOp{.name = "health",
                                 .callers = CalledBy::kWeb,
                                 .summary = "Whether the broker answers and can write",
                                 .route = {HttpMethod::kGet, "/v1/health", "It can."}};
  struct Answer {
    bool ok = true;
    std::string version;

    BH_FIELDS(ok, version)
    static RecordNotes Notes() { return {.fields = {{"ok", "Always true."}}}; }
  };
};

struct DescribeApi : wire::Empty {
  static constexpr Operation kOp{.name = "openapi",
                                 .callers = CalledBy::kWeb,
                                 .summary = "This file",
                                 .route = {.method = HttpMethod::kGet,
                                           .path = "/v1/openapi.yaml",
                                           .answer = "This file.",
                                           .gives = "application/yaml"}};
  using Answer = wire::Empty;
};

// Sessions.

struct ListTopologies : wire::Empty {
  static constexpr Operation kOp{
      .name = "topologies",
      .callers = CalledBy::kWeb,
      .summary = "The topologies that may be started",
      .route = {HttpMethod::kGet, "/v1/topologies", "Those given with --topology."}};
  struct Item {
    std::string name;

    BH_FIELDS(name)
    static RecordNotes Notes() {
      return {.fields = {{.key = "name", .pattern = wire::kNamePattern}}};
    }
  };
  struct Answer {
    std::vector<Item> topologies;

    BH_FIELDS(topologies)
  };
};

struct ListSessions : control::Ps {
  static constexpr Operation kOp{
      .name = "sessions",
      .callers = CalledBy::kWeb,
      .summary = "List the sessions",
      .route = {HttpMethod::kGet, "/v1/sessions", "All of the broker's."}};
};

struct CreateSession {
  static constexpr Operation kOp{
      .name = control::Up::kOp,
      .callers = CalledBy::kWeb,
      .summary = "Start a session",
      .route = {HttpMethod::kPost, "/v1/sessions", "Its agents have started, or failed to.", 201}};
  using Answer = control::Up::Answer;

  std::string topology;
  std::optional<std::string> name;
  std::map<std::string, std::string> params;
  std::map<std::string, std::string> secrets;
  std::optional<Duration> linger_ms;

  BH_FIELDS(topology, name, params, secrets, linger_ms)
  static RecordNotes Notes() {
    return {.fields = {{.key = "topology", .required = true, .pattern = wire::kNamePattern},
                       {.key = "name", .pattern = wire::kNamePattern},
                       {"linger_ms", "It is removed this long after its last socket closes."}}};
  }
};

struct SessionSummary {
  struct Agent {
    std::string name;
    core::AgentState state{};

    BH_FIELDS(name, state)
  };

  std::string name;
  core::SessionState state{};
  Instant created_at;
  std::vector<Agent> agents;

  BH_FIELDS(name, state, created_at, agents)
  static RecordNotes Notes() {
    return {"SessionSummary", "What a token without the grant `trace` is shown of its session."};
  }
};

struct ShowSession : control::Ps {
  static constexpr Operation kOp{.name = Ps::kOp,
                                 .callers = CalledBy::kWeb,
                                 .tokens = wire::kAnyToken,
                                 .summary = "A session's state",
                                 .route = {HttpMethod::kGet, "", "The session."}};
  using Answer = std::variant<core::SessionInfo, SessionSummary>;
};

// It has no fields, so that a GET can set no limit.
struct ShowBudgets : wire::Empty {
  static constexpr Operation kOp{
      .name = control::Budget::kOp,
      .callers = CalledBy::kWeb,
      .summary = "What has been used, and the limits",
      .route = {HttpMethod::kGet, "budget", control::Budget::kOp.route.answer}};
  using Answer = control::Budget::Answer;
};

struct MintToken {
  static constexpr Operation kOp{.name = "mint",
                                 .callers = CalledBy::kWeb,
                                 .summary = "Make an expiring token for this session alone",
                                 .route = {HttpMethod::kPost, "tokens", "The token.", 201}};
  static constexpr Duration kLongestTtl = std::chrono::days(30);
  struct Answer {
    std::string token;
    Instant expires_at;
    std::map<std::string, std::string> tickets;

    BH_FIELDS(token, expires_at, tickets)
  };

  std::vector<std::string> send_to;
  std::vector<std::string> see;
  std::vector<Grant> grants;
  std::vector<std::string> artifacts;
  Duration ttl_ms = std::chrono::hours(1);

  BH_FIELDS(send_to, see, grants, artifacts, ttl_ms)
  static RecordNotes Notes() {
    return {.fields = {{.key = "send_to", .pattern = wire::kInstancePattern},
                       {.key = "see", .pattern = wire::kInstancePattern},
                       {"artifacts", "Those whose tickets are wanted.", false, wire::kRefPattern},
                       {.key = "ttl_ms", .least = 1, .most = kLongestTtl.count()}}};
  }
};

struct OpenSocket {
  static constexpr Operation kOp{
      .name = "socket",
      .callers = CalledBy::kWeb,
      .tokens = wire::kAnyToken,
      .summary = "The session's WebSocket",
      .route = {HttpMethod::kGet, "socket", "Calls and answers follow as JSON.", 101}};
  using Answer = wire::Empty;

  std::optional<bool> tie;

  BH_FIELDS(tie)
  static RecordNotes Notes() {
    return {.fields = {{"tie",
                        "Keeps a session that has linger_ms. By default, only for a session's "
                        "token."}}};
  }
};

// The operator's messages.

struct PostedMessage : wire::Ask::Answer {
  std::string ticket;

  BH_FIELDS_AFTER(wire::Ask::Answer, ticket)
};

struct SendMessage : wire::Send {
  static constexpr Operation kOp{.name = Send::kOp,
                                 .callers = CalledBy::kWeb,
                                 .tokens = wire::kAnyToken,
                                 .summary = "Send a message as the operator",
                                 .route = {HttpMethod::kPost, "send", "It is stored."}};
  using Answer = PostedMessage;
};

struct AskMessage : wire::Ask {
  static constexpr Operation kOp{
      .name = Ask::kOp,
      .callers = CalledBy::kWeb,
      .tokens = wire::kAnyToken,
      .summary = "Send a request, and wait for its reply",
      .route = {HttpMethod::kPost, "ask", "It is stored. Unless detached, it has the reply too."}};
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
  static constexpr Operation kOp{.name = wire::Ack::kOp,
                                 .callers = CalledBy::kWeb,
                                 .summary = "Settle a message that `recv` held",
                                 .route = {HttpMethod::kPost, "messages/{message}/ack"}};
  using Answer = wire::Empty;

  std::optional<wire::MessageId> message;
  std::optional<std::string> ticket;  // It came with the message, and the administrator needs none.

  BH_FIELDS(message, ticket)
  static RecordNotes Notes() { return {.fields = {{.key = "ticket", .in_routes = false}}}; }
};

struct AwaitReply {
  static constexpr Operation kOp{
      .name = wire::Wait::kOp,
      .callers = CalledBy::kWeb,
      .tokens = wire::kTokensWithTicket,
      .summary = "Wait for the reply to a request",
      .route = {HttpMethod::kGet, "messages/{message}/reply", "How it ended."}};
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
  static constexpr Operation kOp{
      .name = "stream",
      .callers = CalledBy::kWeb,
      .tokens = wire::kTokensWithTicket,
      .summary = "The answer to a request, as far as it has been streamed",
      .route = {HttpMethod::kGet, "messages/{message}/stream", "What came after the cursor."}};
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

// Artifacts.

struct UploadArtifact : wire::Empty {
  static constexpr Operation kOp{
      .name = "upload",
      .callers = CalledBy::kWeb,
      .tokens = TokensWith(Grant::kUpload),
      .summary = "Store a file, to attach it",
      .route = {HttpMethod::kPost, "artifacts", "It is stored.", 201, kBytesType}};
  struct Answer {
    std::string ref;
    uint64_t size = 0;
    wire::ArtifactKind kind = wire::ArtifactKind::kFile;
    std::string ticket;

    BH_FIELDS(ref, size, kind, ticket)
    static RecordNotes Notes() {
      return {.fields = {{.key = "ref", .pattern = wire::kRefPattern}}};
    }
  };
};

struct TicketedRef {
  std::string ref;
  std::optional<std::string> ticket;

  BH_FIELDS(ref, ticket)
  static RecordNotes Notes() {
    return {.fields = {{.key = "ref", .pattern = wire::kRefPattern}, {"ticket", kTicketText}}};
  }
};

struct DownloadArtifact : TicketedRef {
  static constexpr Operation kOp{
      .name = "download",
      .callers = CalledBy::kWeb,
      .tokens = wire::kAnyToken,
      .summary = "Fetch a file, or one file of a folder",
      .route = {HttpMethod::kGet, "artifacts/{ref}", kDownload, 200, "", kBytesType}};
  using Answer = wire::Empty;

  std::optional<std::string> name;
  std::optional<std::string> path;

  BH_FIELDS_AFTER(TicketedRef, name, path)
  static RecordNotes Notes() {
    RecordNotes notes = TicketedRef::Notes();
    notes.fields.push_back({"name", "To save it under."});
    notes.fields.push_back({"path", "In a folder."});
    return notes;
  }
};

struct ListArtifact : TicketedRef {
  static constexpr Operation kOp{.name = "entries",
                                 .callers = CalledBy::kWeb,
                                 .tokens = wire::kAnyToken,
                                 .summary = "All that is in a folder",
                                 .route = {HttpMethod::kGet, "artifacts/{ref}/entries",
                                           "Each folder comes before what is in it."}};
  struct Item {
    wire::Body path;
    cli::FolderListing::Kind kind{};
    std::optional<uint64_t> size;
    std::optional<wire::Body> target;

    BH_FIELDS(path, kind, size, target)
    static RecordNotes Notes() {
      return {.fields = {{.key = "kind", .choices = {"file", "folder", "symlink"}}}};
    }
  };
  struct Answer {
    std::vector<Item> entries;

    BH_FIELDS(entries)
  };
};

// Inside a sandbox.

struct AgentPath {
  std::string agent;
  wire::Bytes path{"."};

  BH_FIELDS(agent, path)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kInstancePattern},
                       {"path", "In the sandbox, from its working folder."}}};
  }
};

struct ListFiles : AgentPath {
  static constexpr Operation kOp{
      .name = "files",
      .callers = CalledBy::kWeb,
      .tokens = TokensWith(Grant::kFiles),
      .summary = "List a folder of an agent's",
      .route = {HttpMethod::kGet, "agents/{agent}/files", "The first 5,000 by name."}};
  using Answer = cli::FolderListing;
};

struct DownloadFile : AgentPath {
  static constexpr Operation kOp{
      .name = "file",
      .callers = CalledBy::kWeb,
      .tokens = TokensWith(Grant::kFiles),
      .summary = "Fetch a file of an agent's",
      .route = {HttpMethod::kGet, "agents/{agent}/file", kDownload, 200, "", kBytesType}};
  using Answer = wire::Empty;
};

// A command, as a socket's `exec` takes it. Its input and output are further calls and answers.
struct ExecRequest {
  std::string agent;
  std::vector<wire::Bytes> argv;
  std::optional<bool> shell;
  std::optional<supervisor::WindowSize> terminal;
  std::optional<Duration> timeout_ms;

  BH_FIELDS(agent, argv, shell, terminal, timeout_ms)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kInstancePattern},
                       {.key = "argv", .required = true, .least = 1},
                       {.key = "shell", .in_routes = false},
                       {.key = "terminal", .in_routes = false}}};
  }
};

struct ExecToEnd : ExecRequest {
  static constexpr Operation kOp{
      .name = control::Exec::kOp,
      .callers = CalledBy::kWeb,
      .tokens = TokensWith(Grant::kExec),
      .summary = "Run a command in an agent's sandbox",
      .route = {HttpMethod::kPost, "agents/{agent}/exec",
                "It has ended, and printed at most 4 MiB on each stream."}};
  struct Answer {
    int32_t exit_code = 0;
    wire::Body out;
    wire::Body err;
    bool timed_out = false;

    BH_FIELDS(exit_code, out, err, timed_out)
  };

  std::optional<std::string> input;
  std::optional<std::string> input_base64;

  BH_FIELDS_AFTER(ExecRequest, input, input_base64)
};

struct MintPreview {
  static constexpr Operation kOp{.name = "preview",
                                 .callers = CalledBy::kWeb,
                                 .tokens = TokensWith(Grant::kPreview),
                                 .summary = "Make a link to a server that an agent runs",
                                 .route = {HttpMethod::kPost, "agents/{agent}/previews",
                                           "It is on an origin of its own.", 201}};
  struct Answer {
    std::string url;
    Instant expires_at;

    BH_FIELDS(url, expires_at)
  };

  std::string agent;
  uint16_t port = 0;

  BH_FIELDS(agent, port)
  static RecordNotes Notes() {
    return {.fields = {{.key = "agent", .pattern = wire::kInstancePattern},
                       {.key = "port", .required = true, .least = 1, .most = UINT16_MAX}}};
  }
};

// Every operation there is. `bulkhead web` serves those that have a route.
using AllOperations =
    std::tuple<control::OperatorCalls, ReportMetrics, ReportHealth, DescribeApi, ListTopologies,
               ListSessions, CreateSession, ShowSession, ShowBudgets, MintToken, OpenSocket,
               SendMessage, AskMessage, ReceiveMessages, AckMessage, AwaitReply, ReadStream,
               UploadArtifact, DownloadArtifact, ListArtifact, ListFiles, DownloadFile, ExecToEnd,
               MintPreview>;

}  // namespace bulkhead::web
