#include "broker/egress/rewrite.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/format.h"

namespace bulkhead::egress {
namespace {

using Names = std::set<std::string, std::less<>>;

// Some servers read x_api_key as x-api-key.
std::string FieldKey(std::string_view name) {
  std::string key = Lower(name);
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
void WriteHead(Route& route, const Head& request, std::string_view target,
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

// Undoes any number of layers of percent-encoding, in one pass.
std::string FullyDecoded(std::string_view path) {
  std::string decoded;
  for (const char letter : path) {
    decoded += letter;
    while (decoded.size() >= 3 && decoded[decoded.size() - 3] == '%') {
      const char* end = decoded.data() + decoded.size();
      uint8_t byte = 0;
      if (std::from_chars(end - 2, end, byte, 16).ptr != end) break;
      decoded.replace(decoded.size() - 3, 3, 1, static_cast<char>(byte));
    }
  }
  return decoded;
}

// In any of the spellings that some server takes for "..".
bool Climbs(std::string_view path) {
  const std::string decoded = FullyDecoded(path);
  for (size_t at = 0; (at = decoded.find("..", at)) != std::string::npos; ++at) {
    const unsigned char after = decoded[at + 2];
    const bool begins = at == 0 || decoded[at - 1] == '/' || decoded[at - 1] == '\\';
    if (begins && (after <= ' ' || std::string_view("/\\;?#").find(after) != std::string::npos)) {
      return true;
    }
  }
  return false;
}

Result<void> CheckTarget(const Head& request, const topologies::Service& service) {
  const std::string method = Lower(request.method);
  if (method == "trace" || method == "track" || method == "connect") {
    return Fail(Code::kDenied, "the service {} does not take {}", service.name, request.method);
  }
  if (!request.target.starts_with('/') || request.target.starts_with("//")) {
    return Fail(Code::kInvalid, "the service {} is not a proxy; ask it for a path", service.name);
  }
  const std::string& root = service.url->path;
  const std::string path = request.target.substr(0, request.target.find('?'));
  if (root.empty() || ((path + '/').starts_with(root + '/') && !Climbs(path))) return {};
  return Fail(Code::kDenied, "the service {} has only the paths under {}", service.name, root);
}

// Refuses what would use tokens where the meter cannot see it.
Result<std::optional<ModelCall>> ClassifyCall(const Head& request,
                                              const topologies::Service& service) {
  constexpr uint64_t kLongestBody = uint64_t{1} << 40;  // So that adding to it cannot wrap.
  const auto refuse = [&](std::string_view what) {
    return Fail(Code::kDenied, "the service {} has a meter, which cannot count {}", service.name,
                what);
  };
  if (request.Items("upgrade") == std::vector<std::string>{"websocket"}) {
    return refuse("a WebSocket; use plain HTTP");
  }
  if (Lower(request.method) != "post") return std::optional<ModelCall>();
  if (!request.Items("content-encoding").empty())
    return refuse("a compressed request; send it plain");
  if (request.length > kLongestBody) return Error{Code::kInvalid, "the body is too long"};
  std::string path = Lower(FullyDecoded(
      request.target.substr(0, request.target.find('?')).substr(service.url->path.size())));
  path.erase(path.find_last_not_of('/') + 1);
  for (const std::string_view later : {"/batches", "/realtime", "/runs"}) {
    if (path.find(later) != std::string::npos) return refuse(Format("what {} starts", later));
  }
  const bool has_body = request.chunked || request.length > 0;
  if (has_body && path.ends_with("/completions")) return std::optional(ModelCall::kCompletion);
  const bool generates =
      service.meter == topologies::Meter::kAnthropic
          ? path.ends_with("/messages")
          : path.find("/responses") != std::string::npos && !path.ends_with("/input_tokens");
  return std::optional(generates ? ModelCall::kGeneration : ModelCall::kOther);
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

Result<Route> RouteThroughProxy(const Head& request) {
  Route route;
  if (request.method == "CONNECT") {
    route.tunnel = true;
    BH_ASSIGN(route.endpoint, ParseAuthority(request.target, 0));
    return route;
  }
  const size_t scheme_end = request.target.find("://");
  const std::string scheme = Lower(std::string_view(request.target).substr(0, scheme_end));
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

Result<Route> RouteToUrl(const Head& request, const topologies::Service& service,
                         const SecretValues& secrets) {
  BH_TRY(CheckTarget(request, service));
  Route route{.endpoint = service.url->origin, .tls = service.url->tls};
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
  if (service.meter) {
    BH_ASSIGN(route.call, ClassifyCall(request, service));
    if (route.call == ModelCall::kCompletion && sent.length) *sent.length += kAskForUsage.size();
    std::erase_if(replaced, [](const Field& field) { return field.name == "accept-encoding"; });
  }
  // Neither a secret nor the usage can be found in a compressed answer.
  if ((!route.secrets.empty() || service.meter) &&
      std::ranges::find(replaced, "accept-encoding", &Field::name) == replaced.end()) {
    replaced.push_back({"Accept-Encoding", "identity"});
  }
  // Some servers let these override the method, the host or the path.
  WriteHead(route, sent, request.target, std::move(replaced),
            {"forwarded", "x-forwarded-host", "x-http-method", "x-http-method-override",
             "x-method-override", "x-original-url", "x-rewrite-url"});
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
