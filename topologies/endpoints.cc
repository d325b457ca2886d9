#include "topologies/endpoints.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/format.h"
#include "base/text.h"
#include "topologies/names.h"
#include "topologies/values.h"

namespace bulkhead::topologies {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr size_t kLongestHost = 253;
constexpr size_t kLongestLabel = 63;
constexpr uint16_t kHttpPort = 80;
constexpr uint16_t kHttpsPort = 443;

bool IsPrintableAscii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

// The shortest spelling of an IPv4 or IPv6 address.
std::optional<std::string> AsAddress(std::string_view text) {
  const int family = text.find(':') == kNotFound ? AF_INET : AF_INET6;
  in6_addr address{};
  if (inet_pton(family, std::string(text).c_str(), &address) != 1) return std::nullopt;
  std::array<char, INET6_ADDRSTRLEN> spelt{};
  return inet_ntop(family, &address, spelt.data(), spelt.size());
}

// A host name's last label may not be a number, since resolvers read 127.1 and 0x7f000001 as
// addresses.
bool IsHostName(std::string_view name) {
  if (name.size() > kLongestHost) return false;
  while (true) {
    const std::string_view label = name.substr(0, name.find('.'));
    if (label.empty() || label.size() > kLongestLabel || label[0] == '-' ||
        label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != kNotFound) {
      return false;
    }
    if (label.size() == name.size()) {
      return !label.starts_with("0x") && label.find_first_not_of("0123456789") != kNotFound;
    }
    name.remove_prefix(label.size() + 1);
  }
}

Result<std::string> ParseHostName(std::string_view text) {
  if (std::optional<std::string> address = AsAddress(text)) return std::move(*address);
  std::string name = LowerCase(text);
  if (name.ends_with('.') && name != "*.") name.pop_back();
  if (name == "*" || IsHostName(name.starts_with("*.") ? name.substr(2) : name)) return name;
  std::string_view hint;
  if (name.starts_with('.') || name.find('*') != kNotFound) {
    hint = "; a wildcard is a whole first label, as in \"*.example.org\"";
  } else if (name.find_first_of(" ,") != kNotFound) {
    hint = "; write several as a list";
  } else if (!IsPrintableAscii(name)) {
    hint = "; write an international name in its xn-- form";
  }
  return Fail(Code::kInvalid, "\"{}\" is neither a host name nor an address{}", Excerpt(text),
              hint);
}

Result<Endpoint> ParseOneHost(std::string_view text) {
  if (text.find('*') == kNotFound) return ParseHost(text);
  return Error{Code::kInvalid, "only `hosts` takes a wildcard; name one host"};
}

}  // namespace

Result<Endpoint> ParseHost(std::string_view text) {
  if (text.find_first_of("/@") != kNotFound) {
    return Error{Code::kInvalid,
                 "write only a host and its port, as in example.org:8443, with no scheme or path"};
  }
  if (std::optional<std::string> address = AsAddress(text)) return Endpoint{std::move(*address)};
  const size_t colon = text.ends_with(']') ? kNotFound : text.rfind(':');
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Endpoint endpoint;
  BH_ASSIGN(endpoint.host, ParseHostName(host));
  if (colon == kNotFound) return endpoint;
  const Result<uint64_t> port = ParseCount(text.substr(colon + 1), 1, UINT16_MAX);
  if (!port) {
    return Fail(Code::kInvalid, "the port in \"{}\" is not a number from 1 to {}", Excerpt(text),
                UINT16_MAX);
  }
  endpoint.port = static_cast<uint16_t>(*port);
  return endpoint;
}

Result<Endpoint> ParseHostAndPort(std::string_view text) {
  if (text.find(':') != kNotFound) {
    Result<Endpoint> endpoint = ParseOneHost(text);
    if (!endpoint || endpoint->port != 0) return endpoint;
  }
  return Error{Code::kInvalid, "write a host and a port, as in \"127.0.0.1:5432\""};
}

Result<Url> ParseUrl(std::string_view text) {
  const size_t mark = text.find("://");
  const std::string scheme = mark == kNotFound ? "" : LowerCase(text.substr(0, mark));
  Url url{.tls = scheme == "https" || scheme == "wss"};
  if (!url.tls && scheme != "http" && scheme != "ws") {
    return Error{Code::kInvalid, "start it with https:// or http://; other protocols take `tcp`"};
  }
  text.remove_prefix(mark + 3);
  const std::string_view authority = text.substr(0, text.find('/'));
  if (authority.find('@') != kNotFound || text.find_first_of("?#") != kNotFound) {
    return Error{Code::kInvalid,
                 "it cannot have a user, a query or a fragment; credentials go in `headers`"};
  }
  BH_ASSIGN(url.origin, ParseOneHost(authority));
  if (url.origin.port == 0) url.origin.port = url.tls ? kHttpsPort : kHttpPort;
  url.path = text.substr(authority.size());
  const std::string closed = url.path + '/';
  if (!IsPrintableAscii(closed) || closed.find("/../") != kNotFound ||
      closed.find("/./") != kNotFound) {
    return Fail(Code::kInvalid, "write the path \"{}\" percent-encoded, and without . or ..",
                Excerpt(url.path));
  }
  while (url.path.ends_with('/')) url.path.pop_back();
  return url;
}

Result<std::string> ParseAddressRange(std::string_view text) {
  const size_t slash = text.find('/');
  if (std::optional<std::string> address = AsAddress(text.substr(0, slash))) {
    if (slash == kNotFound) return std::move(*address);
    const uint64_t width = address->find(':') == kNotFound ? 32 : 128;
    if (const Result<uint64_t> bits = ParseCount(text.substr(slash + 1), 0, width)) {
      return Format("{}/{}", *address, *bits);
    }
  }
  return Fail(Code::kInvalid,
              "expected an address such as 10.0.0.5, or a range such as 10.0.0.0/8, found \"{}\"",
              Excerpt(text));
}

bool IsLoopback(const Endpoint& endpoint) {
  const std::string& host = endpoint.host;
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && AsAddress(host));
}

bool FitsHeader(std::string_view value) {
  return std::ranges::none_of(value, [](uint8_t c) { return (c < ' ' && c != '\t') || c == 0x7f; });
}

std::string ToString(const Endpoint& endpoint) {
  const std::string host =
      endpoint.host.find(':') == kNotFound ? endpoint.host : Format("[{}]", endpoint.host);
  return endpoint.port == 0 ? host : Format("{}:{}", host, endpoint.port);
}

std::string ToString(const Url& url) {
  Endpoint origin = url.origin;
  if (origin.port == (url.tls ? kHttpsPort : kHttpPort)) origin.port = 0;
  return Format("{}://{}{}", url.tls ? "https" : "http", ToString(origin), url.path);
}

}  // namespace bulkhead::topologies
