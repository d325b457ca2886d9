#pragma once

// The web API's operations on the server itself, on sessions, and on their tokens.

#include <map>
#include <optional>
#include <string>
#include <string_view>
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

// Only the administrator may call it, unless `tokens` says otherwise.
constexpr Operation WebOperation(std::string_view name, std::string_view summary,
                                 const wire::HttpRoute& route,
                                 const wire::SessionTokens& tokens = {}) {
  return {name, CalledBy::kWeb, tokens, wire::CallNeeds::kNothing, summary, "", route};
}

struct ReportMetrics : wire::Empty {
  static constexpr Operation kOp =
      WebOperation("metrics", "Prometheus metrics",
                   {HttpMethod::kGet, "/metrics", "In the text format.", 200, "", "text/plain"});
  using Answer = wire::Empty;
};

struct ReportHealth : wire::Empty {
  static constexpr Operation kOp =
      WebOperation("health", "Whether the broker answers and can write",
                   {HttpMethod::kGet, "/v1/health", "It can."});
  struct Answer {
    bool ok = true;
    std::string version;

    BH_FIELDS(ok, version)
    static RecordNotes Notes() { return {.fields = {{"ok", "Always true."}}}; }
  };
};

struct DescribeApi : wire::Empty {
  static constexpr Operation kOp = WebOperation(
      "openapi", "This file",
      {HttpMethod::kGet, "/v1/openapi.yaml", "This file.", 200, "", "application/yaml"});
  using Answer = wire::Empty;
};

struct ListTopologies : wire::Empty {
  static constexpr Operation kOp =
      WebOperation("topologies", "The topologies that may be started",
                   {HttpMethod::kGet, "/v1/topologies", "Those given with --topology."});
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
  static constexpr Operation kOp = WebOperation(
      "sessions", "List the sessions", {HttpMethod::kGet, "/v1/sessions", "All of the broker's."});
};

struct CreateSession {
  static constexpr Operation kOp = WebOperation(
      control::Up::kOp, "Start a session",
      {HttpMethod::kPost, "/v1/sessions", "Its agents have started, or failed to.", 201});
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
  static constexpr Operation kOp = WebOperation(
      Ps::kOp, "A session's state", {HttpMethod::kGet, "", "The session."}, wire::kAnyToken);
  using Answer = std::variant<core::SessionInfo, SessionSummary>;
};

// It has no fields, so that a GET can set no limit.
struct ShowBudgets : wire::Empty {
  static constexpr Operation kOp =
      WebOperation(control::SetBudget::kOp, "What has been used, and the limits",
                   {HttpMethod::kGet, "budget", control::SetBudget::kOp.route.answer});
  using Answer = control::SetBudget::Answer;
};

struct MintToken {
  static constexpr Operation kOp =
      WebOperation("mint", "Make an expiring token for this session alone",
                   {HttpMethod::kPost, "tokens", "The token.", 201});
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
  static constexpr Operation kOp = WebOperation(
      "socket", "The session's WebSocket",
      {HttpMethod::kGet, "socket", "Calls and answers follow as JSON.", 101}, wire::kAnyToken);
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
