#include "broker/egress/rewrite.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "broker/egress/mask.h"

namespace bulkhead::egress {
namespace {

using Names = std::set<std::string, std::less<>>;

// Some servers read x_api_key as x-api-key.
std::string FieldKey(std::string_view name) {
  std::string key = LowerCase(name);
  std::ranges::replace(key, '_', '-');
  return key;
}

bool IsControl(unsigned char letter) { return (letter < ' ' && letter != '\t') || letter == 0x7f; }

// The fields that are meant for the far end, less `dropped`, and then the body's length.
std::string EndToEndFields(const Head& head, Names dropped, bool chunked) {
  dropped.insert({"connection", "content-length", "keep-alive", "proxy-authenticate",
                  "proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding",
                  "upgrade"});
  for (const std::string& name : head.Items("connection")) dropped.insert(FieldKey(name));
  std::string text;
  for (const auto& [name, value] : head.fields) {
    if (!dropped.contains(FieldKey(name))) text += Format("{}: {}\r\n", name, value);
  }
  if (head.length) text += Format("Content-Length: {}\r\n", *head.length);
  if (chunked) text += "Transfer-Encoding: chunked\r\n";
  return text;
}

constexpr std::string_view kUpgradeFields = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

// Puts `replaced` in place of the agent's fields of those names. Only a WebSocket is an upgrade:
// HTTP/2 would carry requests that nobody checks.
void WriteHead(RequestRoute& route, const Head& request, std::string_view target,
               std::vector<Field> replaced, Names dropped) {
  if (std::ranges::find(replaced, "host", &Field::name) == replaced.end()) {
    replaced.insert(replaced.begin(), {"Host", Authority(route.endpoint, route.tls ? 443 : 80)});
  }
  route.websocket = request.method == "GET" && !request.chunked &&
                    request.length.value_or(0) == 0 &&
                    request.Items("upgrade") == std::vector<std::string>{"websocket"};
  route.head = Format("{} {} HTTP/1.1\r\n", request.method, target);
  for (const auto& [name, value] : replaced) {
    route.head += Format("{}: {}\r\n", name, value);
    dropped.insert(FieldKey(name));
  }
  route.head += EndToEndFields(request, std::move(dropped), request.chunked);
  if (route.websocket) route.head += kUpgradeFields;
  route.head += "\r\n";
}

Result<void> CheckTarget(const Head& request, const topologies::Service& service) {
  const std::string method = LowerCase(request.method);
  if (method == "trace" || method == "track" || method == "connect") {
    return Fail(Code::kDenied, "the service {} does not take {}", service.name, request.method);
  }
  if (!request.target.starts_with('/') || request.target.starts_with("//")) {
    return Fail(Code::kInvalid, "the service {} is not a proxy; ask it for a path", service.name);
  }
  const std::string& root = service.url->path;
  const std::string path = request.target.substr(0, request.target.find('?'));
  if (root.empty() || ((path + '/').starts_with(root + '/') && !HasDotDot(path))) return {};
  return Fail(Code::kDenied, "the service {} has only the paths under {}", service.name, root);
}

// Some clients put their key in the query, and the API might read the placeholder there in place
// of the real key in the header. The real key never goes into the query, since an agent can name
// any parameter.
std::string WithoutPlaceholder(const std::string& target) {
  const size_t question = target.find('?');
  if (question == target.npos || target.find(kPlaceholderKey) == target.npos) return target;
  std::vector<std::string> kept = Split(target.substr(question + 1), '&');
  const std::string ending = Format("={}", kPlaceholderKey);
  std::erase_if(kept, [&](const std::string& parameter) { return parameter.ends_with(ending); });
  return target.substr(0, question) + (kept.empty() ? "" : "?" + Join(kept, "&"));
}

void SetField(std::vector<Field>& fields, const std::string& name, std::string value) {
  std::erase_if(fields, [&](const Field& field) { return field.name == LowerCase(name); });
  fields.push_back({name, std::move(value)});
}

// Makes the head describe the body that is sent on: the one that the broker has read.
void PrepareForMeter(const MeteredCall& call, Head& sent, std::vector<Field>& replaced,
                     Names& dropped) {
  dropped.insert("x-goog-fieldmask");  // It could leave the usage out of the answer.
  if (call.has_json) SetField(replaced, "Content-Type", "application/json");
  if (call.is_compressed) {
    dropped.insert("content-encoding");
    sent.length.reset();
    sent.chunked = true;
  }
  if (call.counted == ModelCall::kCompletion && sent.length) *sent.length += kAskForUsage.size();
}

int StatusFor(Code code) {
  switch (code) {
    case Code::kInvalid:
      return 400;
    case Code::kDenied:
      return 403;
    case Code::kTooLarge:
      return 431;
    case Code::kFull:
      return 503;
    case Code::kTimeout:
      return 504;
    default:
      return 502;
  }
}

}  // namespace

Result<RequestRoute> RouteThroughProxy(const Head& request) {
  RequestRoute route;
  if (request.method == "CONNECT") {
    route.tunnel = true;
    BH_ASSIGN(route.endpoint, ParseAuthority(request.target, 0));
    return route;
  }
  const size_t scheme_end = request.target.find("://");
  const std::string scheme = LowerCase(std::string_view(request.target).substr(0, scheme_end));
  if (scheme_end == std::string::npos || (scheme != "http" && scheme != "https")) {
    return Error{Code::kInvalid, "this is a proxy; send it CONNECT, or a whole http or https URL"};
  }
  route.tls = scheme == "https";
  const std::string_view rest = std::string_view(request.target).substr(scheme_end + 3);
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?"));
  BH_ASSIGN(route.endpoint, ParseAuthority(authority, route.tls ? 443 : 80));
  std::string target(rest.substr(authority.size()));
  if (!target.starts_with('/')) target.insert(0, "/");
  WriteHead(route, request, target, {}, {});
  return route;
}

Result<RequestRoute> RouteToUrl(const Head& request, const topologies::Service& service,
                                const SecretValues& secrets) {
  BH_TRY(CheckTarget(request, service));
  RequestRoute route{.endpoint = service.url->origin, .tls = service.url->tls};
  std::vector<Field> replaced;
  for (const topologies::Header& header : service.headers) {
    std::string value = header.value;
    if (header.secret) {
      const auto secret = secrets.find(*header.secret);
      if (secret == secrets.end()) {
        return Fail(Code::kFailed, "the service {} needs the secret {}, which is not set",
                    service.name, *header.secret);
      }
      value += route.secrets.emplace_back(secret->second);
    }
    if (std::ranges::any_of(value, IsControl)) {
      return Fail(Code::kFailed, "the header {} of the service {} has a control character",
                  header.name, service.name);
    }
    replaced.push_back({header.name, std::move(value)});
  }
  Head sent = request;
  // Some servers let these override the method, the host or the path.
  Names dropped = {
      "forwarded",         "x-forwarded-host", "x-http-method", "x-http-method-override",
      "x-method-override", "x-original-url",   "x-rewrite-url"};
  if (service.meter) {
    BH_ASSIGN(route.call, ClassifyCall(request, service));
    PrepareForMeter(route.call, sent, replaced, dropped);
  }
  const bool has_secrets = !route.secrets.empty();
  // Secrets and the usage are looked for in plain text.
  if (has_secrets || service.meter) SetField(replaced, "Accept-Encoding", "identity");
  if (has_secrets) dropped.insert("sec-websocket-extensions");
  route.secrets = WithEscapedForms(std::move(route.secrets));
  WriteHead(route, sent, has_secrets ? WithoutPlaceholder(request.target) : request.target,
            std::move(replaced), std::move(dropped));
  return route;
}

std::string ResponseHead(const Head& response, bool chunked, bool keep_alive) {
  std::string text = Format("HTTP/1.1 {} {}\r\n{}", response.status, response.reason,
                            EndToEndFields(response, {}, chunked));
  if (response.status == 101) text += kUpgradeFields;
  if (response.status >= 200 && !keep_alive) text += "Connection: close\r\n";
  return text + "\r\n";
}

std::string Refusal(const Error& error, bool with_body, std::optional<int> status) {
  std::string message = (error.code == Code::kDenied ? "denied: " : "bulkhead: ") + error.message;
  std::ranges::replace_if(message, IsControl, ' ');
  return Format(
      "HTTP/1.1 {} {}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\n"
      "Connection: close\r\n\r\n{}",
      status.value_or(StatusFor(error.code)), message, message.size() + 1,
      with_body ? message + '\n' : "");
}

}  // namespace bulkhead::egress
