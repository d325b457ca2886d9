#include "frontends/web/routes.h"

#include <charconv>

#include "base/format.h"
#include "base/text.h"
#include "frontends/web/handlers.h"
#include "frontends/web/operations.h"
#include "topologies/names.h"

namespace bulkhead::web {
namespace {

// openapi.yaml describes each of these. One outside a session is the administrator's alone.
struct HttpRoute {
  std::string_view method;
  std::string_view path;   // One that has no / before it is under /v1/sessions/{session}.
  std::string_view query;  // Its parameters: #number, ?boolean, *bytes or text, each and a space.
  std::string_view op;     // An operation, or else:
  RouteHandler handler = nullptr;
};

Result<void> MintAsAdministrator(RouteRequest& request) {
  BH_TRY(request.caller.NeedAdministrator());
  return MintToken(request);
}

constexpr auto kRoutes = std::to_array<HttpRoute>({
    {"GET", "/metrics", "", "", ReportMetrics},
    {"GET", "/v1/health", "", "", ReportHealth},
    {"GET", "/v1/openapi.yaml", "", "", SendApiDescription},
    {"GET", "/v1/topologies", "", "", ListTopologies},
    {"GET", "/v1/sessions", "?usage ", "", ListSessions},
    {"POST", "/v1/sessions", "", "", StartSession},
    {"GET", "", "?usage ", "ps"},
    {"DELETE", "", "", "rm"},
    {"POST", "stop", "", "down"},
    {"POST", "restart", "", "restart"},
    {"POST", "pause", "", "pause"},
    {"POST", "resume", "", "resume"},
    {"POST", "tokens", "", "", MintAsAdministrator},
    {"GET", "socket", "?tie ", "", ServeSocket},
    {"GET", "graph", "", "graph"},
    {"GET", "events", "#cursor ?from_end ?lives ?follow ", "events"},
    {"GET", "logs", "agent message cursor ?follow ", "logs"},
    {"POST", "send", "", "send"},
    {"POST", "ask", "", "ask"},
    {"POST", "recv", "", "recv"},
    {"GET", "messages/{message}", "ticket ", "status"},
    {"GET", "messages/{message}/reply", "ticket #timeout_ms ", "wait"},
    {"POST", "messages/{message}/reply", "ticket ", "reply"},
    {"POST", "messages/{message}/ack", "", "ack"},
    {"POST", "messages/{message}/cancel", "ticket ", "cancel"},
    {"GET", "messages/{message}/stream", "ticket #cursor ?follow ", "stream"},
    {"GET", "boards/{board}", "prefix after ", "board_list"},
    {"GET", "dead", "after ", "dead_list"},
    {"DELETE", "dead/{message}", "", "dead_drop"},
    {"POST", "dead/{message}/retry", "", "dead_retry"},
    {"GET", "approvals", "after ", "approvals"},
    {"POST", "approvals/{message}/approve", "", "approve"},
    {"POST", "approvals/{message}/reject", "", "reject"},
    {"GET", "budget", "", "budget"},
    {"POST", "budget", "", "budget"},
    {"POST", "artifacts", "", "", UploadArtifact},
    {"GET", "artifacts/{ref}", "ticket name path ", "", DownloadArtifact},
    {"GET", "artifacts/{ref}/entries", "ticket ", "", ListArtifact},
    {"GET", "agents/{agent}/files", "*path ", "", ListFiles},
    {"GET", "agents/{agent}/file", "*path ", "", DownloadFile},
    {"POST", "agents/{agent}/exec", "", "", RunCommand},
    {"POST", "agents/{agent}/previews", "", "", MintPreview},
});

using PathValues = std::map<std::string, std::string>;

std::optional<PathValues> MatchPath(const HttpRoute& route, const std::vector<std::string>& path) {
  std::string pattern(route.path);
  if (!pattern.starts_with('/')) {
    pattern.insert(0, pattern.empty() ? "/v1/sessions/{session}" : "/v1/sessions/{session}/");
  }
  const std::vector<std::string> parts = Target::Parse(pattern)->path;
  if (parts.size() != path.size()) return std::nullopt;
  PathValues values;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].starts_with('{') && !path[i].empty()) {
      values[parts[i].substr(1, parts[i].size() - 2)] = path[i];
    } else if (parts[i] != path[i]) {
      return std::nullopt;
    }
  }
  return values;
}

Result<void> AddParameter(const HttpRoute& route, const std::string& key, const std::string& text,
                          PackedFields& fields) {
  const std::string known = Format(" {}", route.query);
  const auto is = [&](std::string_view mark) {
    return topologies::IsName(key) && known.find(Format(" {}{} ", mark, key)) != std::string::npos;
  };
  if (is("")) {
    fields.Add(key, text);
  } else if (is("*")) {
    fields.Add(key, wire::Bytes{text});
  } else if (is("?")) {
    if (text != "true" && text != "false") {
      return Fail(Code::kInvalid, "`{}` must be true or false", key);
    }
    fields.Add(key, text == "true");
  } else if (is("#")) {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
      return Fail(Code::kInvalid, "`{}` must be a whole number", key);
    }
    fields.Add(key, number);
  } else if (key != "token") {
    return Fail(Code::kInvalid, "this route takes no parameter \"{}\"", Excerpt(key));
  }
  return {};
}

Result<PackedFields> GatherFields(const HttpRoute& route, const PathValues& values,
                                  const Target& target, HttpExchange& exchange, uint64_t limit) {
  PackedFields fields;
  for (const auto& [key, text] : values) {
    if (key != "session") fields.Add(key, text);
  }
  for (const auto& [key, text] : target.query) BH_TRY(AddParameter(route, key, text, fields));
  if (route.method != "POST" || route.handler == UploadArtifact) return fields;
  BH_ASSIGN(const std::string body, exchange.ReadBody(limit));
  if (body.empty()) return fields;
  BH_ASSIGN(const PackedFields posted, PackedFields::FromJson(body));
  fields.Append(posted);
  return fields;
}

Result<void> Operate(RouteRequest& request, std::string_view name) {
  HttpExchange& exchange = request.exchange;
  const auto respond = [&](const OperationResult& outcome) {
    if (!outcome.error) return exchange.RespondJson(200, outcome.fields.Json());
    PackedFields refusal;
    refusal.Add("error", wire::Body::Packed(outcome.error->Packed()));
    return exchange.RespondJson(StatusOf(outcome.code), refusal.Json());
  };
  BH_ASSIGN(const Operation operation, FindOperation(name));
  BH_TRY(operation({request.caller, respond}, std::move(request.fields)));
  while (exchange.status() == 0) BH_TRY(request.caller.AdvanceFor(exchange.stream()));
  return {};
}

Result<void> Take(const HttpRoute& route, PathValues values, Site& site, HttpExchange& exchange,
                  const Target& target, const std::optional<TokenScope>& scope) {
  const std::string session = values["session"];
  WebCaller caller(site, scope, session);
  std::shared_ptr<void> admitted;
  if (session.empty()) {
    BH_TRY(caller.NeedAdministrator());
  } else if (scope) {
    // In the same words whether or not the other is there.
    if (caller.session() != scope->session)
      return Error{Code::kDenied, "this token is another session's"};
    BH_ASSIGN(admitted, AdmitVisitor(site, caller.session()));
  } else if (!IsUtf8(session)) {
    return Fail(Code::kNotFound, "there is no session {}", Excerpt(session));
  }
  BH_ASSIGN(PackedFields fields,
            GatherFields(route, values, target, exchange, site.settings.max_request));
  // After the body, which may have been long in coming.
  BH_TRY(caller.CheckTime());
  if (!session.empty()) BH_TRY(caller.CheckSession());
  RouteRequest request{exchange, caller, std::move(fields)};
  return route.handler != nullptr ? route.handler(request) : Operate(request, route.op);
}

}  // namespace

Result<void> ServeApi(Site& site, HttpExchange& exchange, const Target& target,
                      const std::optional<TokenScope>& scope) {
  const std::string& method = exchange.head().method;
  std::vector<std::string> allowed;
  for (const HttpRoute& route : kRoutes) {
    std::optional<PathValues> values = MatchPath(route, target.path);
    if (!values) continue;
    if (route.method == method) {
      return Take(route, std::move(*values), site, exchange, target, scope);
    }
    allowed.emplace_back(route.method);
  }
  if (allowed.empty()) {
    return Fail(Code::kNotFound, "there is no route /{}; /v1/openapi.yaml lists them",
                Excerpt(Join(target.path, "/")));
  }
  exchange.AddHeader("Allow", Join(allowed));
  return exchange.Refuse(405, "unsupported", "this route takes " + Join(allowed, " and "));
}

}  // namespace bulkhead::web
