#include "frontends/web/routes.h"

#include <algorithm>
#include <charconv>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::web {
namespace {

bool FitsSegment(const std::string& pattern, const std::string& segment) {
  return pattern.starts_with('{') ? !segment.empty() : pattern == segment;
}

Result<void> AddParameter(wire::ValueKind kind, const std::string& key, const std::string& text,
                          PackedFields& fields) {
  if (kind == wire::ValueKind::kFlag) {
    if (text != "true" && text != "false") {
      return Fail(Code::kInvalid, "`{}` must be true or false", key);
    }
    fields.Add(key, text == "true");
  } else if (kind == wire::ValueKind::kCount || kind == wire::ValueKind::kDuration) {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
      return Fail(Code::kInvalid, "`{}` must be a whole number", key);
    }
    fields.Add(key, number);
  } else {
    fields.Add(key, text);  // The decoder takes a string for bytes too, and checks an id.
  }
  return {};
}

Result<void> AddQueryAndBody(RouteMatch& match, const Target& target, HttpExchange& exchange,
                             uint64_t limit) {
  const wire::HttpRoute& route = match.endpoint->op.route;
  BH_ASSIGN(const PackedFields query, ReadQuery(*match.endpoint, target.query));
  match.fields.Append(query);
  if (route.method != HttpMethod::kPost || !route.takes.empty()) return {};
  BH_ASSIGN(const std::string body, exchange.ReadBody(limit));
  if (body.empty()) return {};
  BH_ASSIGN(const PackedFields posted, PackedFields::FromJson(body));
  match.fields.Append(posted);
  return {};
}

Result<void> CallAndRespond(const ApiEndpoint& endpoint, RouteRequest& request,
                            PackedFields fields) {
  HttpExchange& exchange = request.exchange;
  const auto respond = [&](const OperationResult& result) {
    if (!result.error) return exchange.RespondJson(endpoint.op.route.status, result.fields.Json());
    return exchange.RespondJson(StatusOf(result.code),
                                PackedFields().Add("error", *result.error).Json());
  };
  BH_TRY(endpoint.call({request.caller, respond}, std::move(fields)));
  while (exchange.status() == 0) BH_TRY(request.caller.AdvanceFor(exchange.stream()));
  return {};
}

Result<void> ServeMatch(RouteMatch match, Site& site, HttpExchange& exchange, const Target& target,
                        const std::optional<TokenScope>& scope) {
  WebCaller caller(site, scope, match.session);
  std::shared_ptr<void> admitted;
  if (match.session.empty()) {
    BH_TRY(caller.NeedAdministrator());
  } else if (scope) {
    // The refusal is the same whether or not the other session exists.
    if (caller.session() != scope->session) {
      return Error{Code::kDenied, "this token is another session's"};
    }
    BH_ASSIGN(admitted, AdmitVisitor(site, caller.session()));
  } else if (!IsUtf8(match.session)) {
    return Fail(Code::kNotFound, "there is no session {}", Excerpt(match.session));
  }
  BH_TRY(AddQueryAndBody(match, target, exchange, site.settings.max_request));
  // The token may have expired while a slow body came.
  BH_TRY(caller.CheckTime());
  if (!match.session.empty()) BH_TRY(caller.CheckSession());
  RouteRequest request{exchange, caller};
  const ApiEndpoint& endpoint = *match.endpoint;
  if (endpoint.serve != nullptr) return endpoint.serve(request, std::move(match.fields));
  return CallAndRespond(endpoint, request, std::move(match.fields));
}

// Answers a request to the API whose token is good. `scope` is nothing for the administrator's.
Result<void> ServeApi(Site& site, HttpExchange& exchange, const Target& target,
                      const std::optional<TokenScope>& scope) {
  RouteMatch match = MatchRoute(exchange.head().method, target.path);
  if (match.endpoint != nullptr) return ServeMatch(std::move(match), site, exchange, target, scope);
  if (match.allowed.empty()) {
    return Fail(Code::kNotFound, "there is no route /{}; /v1/openapi.yaml lists them",
                Excerpt(Join(target.path, "/")));
  }
  exchange.AddHeader("Allow", Join(match.allowed));
  return exchange.Refuse(405, "unsupported", "this route takes " + Join(match.allowed, " and "));
}

// A browser cannot give a WebSocket or a link a header, so a GET may have it in the query.
std::string TokenOf(const HttpExchange& exchange, const Target& target) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string header = exchange.Header("authorization").value_or("");
  if (topologies::LowerCase(header).starts_with(kScheme)) return header.substr(kScheme.size());
  const auto found = target.query.find("token");
  return found != target.query.end() && exchange.head().method == "GET" ? found->second : "";
}

Result<void> RefuseToken(HttpExchange& exchange) {
  exchange.AddHeader("WWW-Authenticate", "Bearer");
  return exchange.Refuse(401, "unauthorized",
                         "the token is missing, wrong or expired; open the link that `bulkhead "
                         "web` printed, or send Authorization: Bearer TOKEN");
}

Result<void> CheckOrigin(const WebSettings& settings, HttpExchange& exchange,
                         const std::string& host) {
  const std::optional<std::string> origin = exchange.Header("origin");
  if (!origin || origin == "https://" + host ||
      origin == Format("{}://{}", settings.scheme(), host))
    return {};
  if (!settings.AllowsOrigin(*origin)) {
    return Fail(Code::kDenied, "pages of {} may not call this server; see --allow-origin",
                Excerpt(*origin));
  }
  exchange.AddHeader("Access-Control-Allow-Origin", *origin);
  exchange.AddHeader("Vary", "Origin");
  return {};
}

// A browser sends this without a token. The answer is the same for every path.
Result<void> AnswerPreflight(HttpExchange& exchange) {
  exchange.AddHeader("Access-Control-Allow-Methods", "GET, POST, DELETE");
  exchange.AddHeader("Access-Control-Allow-Headers", "Authorization, Content-Type");
  exchange.AddHeader("Access-Control-Max-Age", "600");
  return exchange.Respond(204, "", "");
}

// A browser gives a cookie to every port of the host, so this one opens the dashboard's files and
// nothing else. Its name keeps the servers of several homes apart.
Result<void> AdmitToPages(const Site& site, HttpExchange& exchange, const Target& target,
                          bool has_token) {
  const std::string name = "bulkhead_" + site.signer.Sign("cookie name", "").substr(0, 8);
  const std::string value = site.signer.Sign("pages", "");
  const std::vector<std::string> cookies = exchange.Cookies(name);
  if (has_token) {
    exchange.AddHeader("Set-Cookie", Format("{}={}; Path=/; HttpOnly; SameSite=Lax{}", name, value,
                                            site.settings.certificate ? "; Secure" : ""));
  } else if (std::none_of(cookies.begin(), cookies.end(),
                          [&](const std::string& cookie) { return IsSameSecret(cookie, value); })) {
    return RefuseToken(exchange);
  }
  return SendPage(exchange, target);
}

}  // namespace

RouteMatch MatchRoute(std::string_view method, const std::vector<std::string>& path) {
  RouteMatch match;
  for (const ApiEndpoint& endpoint : Endpoints()) {
    const std::vector<std::string>& pattern = endpoint.segments;
    if (!std::equal(pattern.begin(), pattern.end(), path.begin(), path.end(), FitsSegment))
      continue;
    match.allowed.emplace_back(NameOf(endpoint.op.route.method));
    if (match.allowed.back() != method) continue;
    match.endpoint = &endpoint;
    for (size_t i = 0; i < path.size(); ++i) {
      if (pattern[i] == "{session}") {
        match.session = path[i];
      } else if (pattern[i].starts_with('{')) {
        match.fields.Add(pattern[i].substr(1, pattern[i].size() - 2), path[i]);
      }
    }
    break;
  }
  return match;
}

Result<PackedFields> ReadQuery(const ApiEndpoint& endpoint,
                               const std::map<std::string, std::string>& query) {
  const std::vector<wire::Schema>& known = endpoint.request.parts;
  PackedFields fields;
  for (const auto& [key, text] : query) {
    auto field = known.begin();
    while (field != known.end() && field->note.key != key) ++field;
    if (field != known.end() && endpoint.PlaceOf(*field) == FieldPlace::kQuery) {
      BH_TRY(AddParameter(field->kind, key, text, fields));
    } else if (key != "token") {
      return Fail(Code::kInvalid, "this route takes no parameter \"{}\"", Excerpt(key));
    }
  }
  return fields;
}

Result<void> Receive(Site& site, HttpExchange& exchange) {
  const WebSettings& settings = site.settings;
  const std::string host = exchange.Header("host").value_or("");
  const std::optional<Authority> authority = Authority::Parse(host);
  if (!authority) return Error{Code::kInvalid, "the request needs one valid Host header"};
  if (!settings.KnowsHost(*authority)) {
    if (authority->host.ends_with('.' + settings.preview_domain)) {
      return ServePreview(site, exchange, *authority);
    }
    return Fail(Code::kDenied, "this server is not known as {0}; start it with --host {0}",
                Excerpt(authority->host));
  }
  exchange.AddHeader("X-Content-Type-Options", "nosniff");
  exchange.AddHeader("Referrer-Policy", "no-referrer");
  exchange.AddHeader("Cache-Control", "no-store");
  BH_TRY(CheckOrigin(settings, exchange, host));
  if (exchange.head().method == "OPTIONS" && exchange.Header("origin")) {
    return AnswerPreflight(exchange);
  }
  BH_ASSIGN(const Target target, Target::Parse(exchange.head().target));
  const std::string token = TokenOf(exchange, target);
  const std::optional<TokenScope> scope = site.signer.Open<TokenScope>(kSessionPurpose, token);
  const bool has_token = scope || IsSameSecret(token, settings.token);
  if (target.path[0] != "v1" && target.path[0] != "metrics") {
    return AdmitToPages(site, exchange, target, has_token);
  }
  return has_token ? ServeApi(site, exchange, target, scope) : RefuseToken(exchange);
}

}  // namespace bulkhead::web
