#include "broker/egress/policy.h"

#include <algorithm>
#include <charconv>

#include "base/format.h"
#include "broker/egress/http.h"

namespace bulkhead::egress {
namespace {

using topologies::Service;

constexpr size_t kLongestName = 253;
constexpr std::string_view kAnyHost = "*";
// Proxies with "fake IP" DNS give every name an address in this range, and carry its traffic.
constexpr std::string_view kFakeIpRange = "198.18.0.0/15";

// Resolvers take "127.1", "0x7f.1" and "2130706433" for addresses, and no real name ends so.
bool EndsInNumber(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  return last.starts_with("0x") ? last.find_first_not_of("0123456789abcdef", 2) == last.npos
                                : last.find_first_not_of("0123456789") == last.npos;
}

Result<std::string> ParseHost(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']') && text.find(':') != text.npos) {
    if (const auto address = Address::Parse(text.substr(1, text.size() - 2))) {
      return address->ToString();
    }
  }
  if (text.ends_with('.')) text.remove_suffix(1);
  std::string name = LowerCase(text);
  if (name.empty() || name.size() > kLongestName || name.starts_with('.') || name.ends_with('.') ||
      name.find("..") != name.npos ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != name.npos) {
    return Error{Code::kInvalid, "the host is neither a name nor an address"};
  }
  if (EndsInNumber(name) && !Address::Parse(name)) {
    return Error{Code::kInvalid, "write an IPv4 address as four decimal numbers"};
  }
  return name;
}

bool Covers(const Endpoint& entry, const Endpoint& endpoint) {
  const bool web_port = endpoint.port == 80 || endpoint.port == 443;
  if (entry.port == 0 ? !web_port : entry.port != endpoint.port) return false;
  if (entry.host == kAnyHost) return true;
  if (const auto address = Address::Parse(endpoint.host)) {
    return Address::Parse(entry.host) == address;
  }
  if (!entry.host.starts_with("*.")) return entry.host == endpoint.host;
  return endpoint.host.ends_with(std::string_view(entry.host).substr(1));
}

bool Lists(const Service& service, const Endpoint& endpoint) {
  return std::ranges::any_of(service.hosts,
                             [&](const Endpoint& entry) { return Covers(entry, endpoint); });
}

bool HasOrigin(const Service& service, const Endpoint& endpoint) {
  return (service.tcp && Covers(*service.tcp, endpoint)) ||
         (service.url && Covers(service.url->origin, endpoint));
}

bool Declares(const Service& service, const Endpoint& endpoint, const Address& address) {
  const Endpoint literal{address.ToString(), endpoint.port};
  const auto names_it = [&](const Endpoint& entry) {
    return entry.host != kAnyHost && Covers(entry, literal);
  };
  if (std::ranges::any_of(service.hosts, names_it) || HasOrigin(service, literal)) return true;
  if (service.hosts.empty() && endpoint.host == "localhost" &&
      (address.IsIn("127.0.0.0/8") || address.IsIn("::1"))) {
    return true;
  }
  return std::ranges::any_of(service.addresses,
                             [&](const std::string& range) { return address.IsIn(range); });
}

// Under a wildcard, an agent could choose a name that a stranger points at any address.
bool NamesWithoutWildcard(const Service& service, const Endpoint& endpoint) {
  const auto spells_out = [&](const Endpoint& entry) {
    return entry.host == endpoint.host && Covers(entry, endpoint);
  };
  return HasOrigin(service, endpoint) || std::ranges::any_of(service.hosts, spells_out);
}

EgressVerdict JudgeAddress(const Service& service, const Endpoint& endpoint,
                           const std::optional<Address>& address, bool is_own) {
  if (!address) return {service.name};
  std::optional<std::string_view> restriction = Restriction(*address);
  if (NamesWithoutWildcard(service, endpoint)) {
    if (address->IsIn(kFakeIpRange)) restriction.reset();
  } else if (is_own && !restriction) {
    restriction = "host's own";  // From here, no firewall in front of the machine protects it.
  }
  if (!restriction || Declares(service, endpoint, *address)) return {service.name};
  const std::string range =
      address->IsIn(kFakeIpRange) ? std::string(kFakeIpRange) : address->ToString();
  return {service.name,
          Format("{0} leads to the {1} address {2}; to allow it, give the service {3} "
                 "`addresses: [\"{4}\"]`",
                 endpoint.host, *restriction, address->ToString(), service.name, range)};
}

std::string HowToLink(const NetworkPlan& plan, const std::string& service) {
  return plan.of_template ? Format("add {} to the `links` of the template {}", service, plan.from)
                          : Format("add `{} -> {}` to the topology's links", plan.from, service);
}

EgressVerdict ExplainUnlisted(const NetworkPlan& plan, const Endpoint& endpoint) {
  const std::string wanted = Authority(endpoint);
  for (const Service& service : plan.unlinked) {
    if (!Lists(service, endpoint) && !HasOrigin(service, endpoint)) continue;
    return {service.name, Format("no link from {} to {}, which has {}; {}", plan.from, service.name,
                                 wanted, HowToLink(plan, service.name))};
  }
  for (const auto& [port, service_port] : plan.service_ports) {
    const Service* service = FindService(plan, service_port.to);
    if (service == nullptr || !HasOrigin(*service, endpoint)) continue;
    return {service_port.to,
            Format("{} is the service {}, which is at {}, not behind the proxy", wanted,
                   service_port.to,
                   service->url_env ? "$" + *service->url_env : Format("127.0.0.1:{}", port))};
  }
  return {wanted, Format("no service has {}; list it in the `hosts` of a service that {} is "
                         "linked to",
                         wanted, plan.from)};
}

}  // namespace

Result<Endpoint> ParseAuthority(std::string_view text, uint16_t default_port) {
  if (text.find('@') != text.npos) {
    return Error{Code::kInvalid, "send credentials in a header, not before the host"};
  }
  uint16_t port = default_port;
  if (const size_t colon = text.rfind(':'); colon != text.npos && !text.ends_with(']')) {
    const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), port);
    if (error != std::errc() || end != text.end()) port = 0;
    text = text.substr(0, colon);
  }
  if (port == 0) return Error{Code::kInvalid, "the host needs a port from 1 to 65535"};
  BH_ASSIGN(std::string host, ParseHost(text));
  return Endpoint{std::move(host), port};
}

std::string Authority(const Endpoint& endpoint, uint16_t default_port) {
  const bool bracketed = endpoint.host.find(':') != std::string::npos;
  const std::string host = bracketed ? '[' + endpoint.host + ']' : endpoint.host;
  return endpoint.port == default_port ? host : Format("{}:{}", host, endpoint.port);
}

const Service* FindService(const NetworkPlan& plan, std::string_view name) {
  const auto found = std::ranges::find(plan.linked, name, &Service::name);
  return found == plan.linked.end() ? nullptr : &*found;
}

EgressVerdict Judge(const NetworkPlan& plan, const ServicePort& service_port,
                    const Endpoint& endpoint, const std::optional<Address>& address, bool is_own) {
  if (service_port.kind == ServicePort::Kind::kAgent) return {service_port.to};
  std::optional<EgressVerdict> refused;
  for (const Service& service : plan.linked) {
    if (service_port.kind == ServicePort::Kind::kProxy ? !Lists(service, endpoint)
                                                       : service.name != service_port.to) {
      continue;
    }
    EgressVerdict verdict = JudgeAddress(service, endpoint, address, is_own);
    if (!verdict.denial) return verdict;
    refused = std::move(verdict);
  }
  return refused ? *refused : ExplainUnlisted(plan, endpoint);
}

}  // namespace bulkhead::egress
