#pragma once

// The web API's operations on the server itself, on sessions, and on their tokens.

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "protocol/control/calls.h"

namespace bulkhead::web {

using wire::CalledBy;
using wire::Grant;
using wire::HttpMethod;
using wire::Operation;
using wire::RecordNotes;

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
      .name = control::SetBudget::kOp,
      .callers = CalledBy::kWeb,
      .summary = "What has been used, and the limits",
      .route = {HttpMethod::kGet, "budget", control::SetBudget::kOp.route.answer}};
  using Answer = control::SetBudget::Answer;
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

using WebSessionCalls =
    std::tuple<ReportMetrics, ReportHealth, DescribeApi, ListTopologies, ListSessions,
               CreateSession, ShowSession, ShowBudgets, MintToken, OpenSocket>;

}  // namespace bulkhead::web
