#include "frontends/web/serve_connection.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "frontends/web/handlers.h"
#include "frontends/web/routes.h"

namespace bulkhead::web {
namespace {

// A browser cannot give a WebSocket or a link a header, so a GET may have it in the query.
std::string TokenOf(const HttpExchange& exchange, const Target& target) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string header = exchange.Header("authorization").value_or("");
  if (egress::Lower(header).starts_with(kScheme)) return header.substr(kScheme.size());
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
