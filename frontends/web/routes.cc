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

}  // namespace bulkhead::web
