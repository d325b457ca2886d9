// Checks services, and the variables and ports that links to them put in a sandbox.

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "topologies/checks.h"
#include "topologies/endpoints.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

constexpr std::array<const char*, 4> kProxyVariables = {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy",
                                                        "https_proxy"};
// These headers say where an HTTP message goes and where it ends, so a service may not set them.
constexpr std::array<std::string_view, 8> kTransportHeaders = {
    "connection", "content-length",    "host",   "keep-alive", "te",
    "trailer",    "transfer-encoding", "upgrade"};

void CheckHeader(const Header& header, TopologyLocation place, FlawList& flaws) {
  constexpr std::string_view kToken = "abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~";
  const std::string name = Excerpt(header.name);
  if (name.empty() || header.name.find_first_not_of(kToken) != std::string::npos) {
    flaws.Report(place, "headers: \"{}\" is not a header's name, as x-api-key is", name);
  } else if (std::ranges::find(kTransportHeaders, name) != kTransportHeaders.end()) {
    flaws.Report(place, "headers: {} belongs to the connection, and cannot be set", name);
  }
  if (!FitsHeader(header.value)) {
    flaws.Report(place, "headers: the value of {} has a line break or another control character",
                 name);
  }
  if (header.secret) flaws.CheckSecret(place, "headers", *header.secret);
}

void CheckService(const Service& service, size_t index, FlawList& flaws) {
  if (service.url_env) flaws.CheckVariable({Part::kUrlEnv, index}, "url_env", *service.url_env);
  if (service.key_env) flaws.CheckVariable({Part::kKeyEnv, index}, "key_env", *service.key_env);
  if (service.key_env && service.key_env == service.url_env) {
    flaws.Report({Part::kKeyEnv, index}, "key_env: {} is url_env too; choose another variable",
                 Excerpt(*service.key_env));
  }
  std::set<std::string_view> names;
  for (size_t item = 0; item < service.headers.size(); ++item) {
    const Header& header = service.headers[item];
    const TopologyLocation place{Part::kHeader, index, item};
    CheckHeader(header, place, flaws);
    if (!names.insert(header.name).second) {
      flaws.Report(place, "headers: {} is set twice, as case does not count", Excerpt(header.name));
    }
  }
}

// Records who uses each variable and loopback port of one sandbox, and reports a second user.
class Claims {
 public:
  Claims(std::string owner, const std::map<std::string, std::string>& env, FlawList& flaws)
      : owner_(std::move(owner)), flaws_(flaws) {
    NoteVariables(env, "its `env`");
  }

  void NoteVariables(const std::map<std::string, std::string>& variables, const char* user) {
    for (const auto& [name, value] : variables) variables_.emplace(name, user);
  }

  void ClaimPort(uint16_t port, const std::string& user, TopologyLocation place) {
    const auto first = ports_.emplace(port, user).first;
    if (first->second == user) return;
    flaws_.Report(place, "port {} on the loopback of {} would be both {} and {}; move one of them",
                  port, owner_, first->second, user);
  }

  void ClaimFor(const Service& service, TopologyLocation place) {
    const std::string user = "the service " + Excerpt(service.name);
    if (service.tcp) ClaimPort(service.tcp->port, user, place);
    if (service.url_env) ClaimVariable(*service.url_env, user, place);
    if (service.key_env) ClaimVariable(*service.key_env, user, place);
    if (service.hosts.empty()) return;
    for (const char* name : kProxyVariables) ClaimVariable(name, "the proxy for `hosts`", place);
  }

 private:
  void ClaimVariable(const std::string& name, const std::string& user, TopologyLocation place) {
    const auto first = variables_.emplace(name, user).first;
    if (first->second == user) return;
    flaws_.Report(place, "{} would have {} set by both {} and {}; rename or remove one", owner_,
                  Excerpt(name), first->second, user);
  }

  std::string owner_;
  FlawList& flaws_;
  std::map<std::string, std::string> variables_;
  std::map<uint16_t, std::string> ports_;
};

class LinkChecker {
 public:
  LinkChecker(const Topology& topology, FlawList& flaws) : flaws_(flaws) {
    for (const Agent& agent : topology.agents) agents_.emplace(agent.name, &agent);
    for (const Service& service : topology.services) {
      if (services_.emplace(service.name, &service).second) service_names_.push_back(service.name);
    }
  }

  void CheckLink(const Link& link, size_t index) {
    const auto from = agents_.find(link.from);
    if (from == agents_.end()) return;
    const TopologyLocation place{Part::kLinkTo, index};
    if (const auto service = services_.find(link.to); service != services_.end()) {
      ClaimsOf(*from->second).ClaimFor(*service->second, place);
    } else if (const auto to = agents_.find(link.to); to != agents_.end() && !link.ports.empty()) {
      CheckPorts(link, *from->second, *to->second, place);
    }
  }

  void CheckTemplate(const Template& declared, size_t index) {
    Claims claims("the setup of " + Excerpt(declared.name), declared.env, flaws_);
    for (size_t item = 0; item < declared.links.size(); ++item) {
      const TopologyLocation place{Part::kTemplateLink, index, item};
      if (const auto service = services_.find(declared.links[item]); service != services_.end()) {
        claims.ClaimFor(*service->second, place);
      } else {
        flaws_.ReportUnknown(place, "service", declared.links[item], service_names_);
      }
    }
  }

 private:
  Claims& ClaimsOf(const Agent& agent) {
    const auto [claims, added] =
        claims_.try_emplace(&agent, Excerpt(agent.name), agent.env, flaws_);
    if (added) claims->second.NoteVariables(agent.secrets, "its `secrets`");
    return claims->second;
  }

  void CheckPorts(const Link& link, const Agent& from, const Agent& to, TopologyLocation place) {
    if (to.fresh || to.replicas) {
      return flaws_.Report(place, "`ports` leads to one lasting sandbox, and {} {}",
                           Excerpt(to.name), to.fresh ? "is fresh" : "has replicas");
    }
    if (&from == &to) {
      return flaws_.Report(place, "{} reaches its own ports without a link", Excerpt(to.name));
    }
    for (const uint16_t port : link.ports) {
      if (flaws_.full()) return;
      ClaimsOf(from).ClaimPort(port, "the server of " + Excerpt(to.name), place);
      ClaimsOf(to).ClaimPort(port, "its own server", place);
    }
  }

  FlawList& flaws_;
  std::map<std::string, const Agent*> agents_;
  std::map<std::string, const Service*> services_;
  std::vector<std::string> service_names_;
  std::map<const Agent*, Claims> claims_;
};

// Warns of a budget or a label that cannot have the effect that it suggests.
void WarnOfIdleGuards(const Topology& topology, std::vector<std::string>& warnings) {
  bool counts_tokens = topology.budget.tokens.has_value();
  bool has_private = false;
  bool has_meter = false;
  bool has_local = false;
  for (const Agent& agent : topology.agents) {
    counts_tokens |= agent.budget.tokens.has_value();
    has_private |= agent.labels.is_private;
    has_local |= agent.sandbox == SandboxKind::kLocal;
  }
  for (const Service& service : topology.services) {
    has_private |= service.labels.is_private;
    has_meter |= service.meter.has_value();
    if (service.labels.trusted && service.provider_tools) {
      warnings.push_back(
          Format("the leak check trusts the service {}, but `provider_tools` makes "
                 "it a way out to the web",
                 service.name));
    }
  }
  if (counts_tokens && !has_meter) {
    warnings.emplace_back("a budget has `tokens`, but no service has a `meter` to count them");
  }
  if (has_private && has_local) {
    warnings.emplace_back(
        "the leak check proves nothing here, as `sandbox: local` has the host's files and network");
  }
}

}  // namespace

void CheckServices(const Topology& topology, FlawList& flaws) {
  for (size_t i = 0; i < topology.services.size() && !flaws.full(); ++i) {
    CheckService(topology.services[i], i, flaws);
  }
  LinkChecker checker(topology, flaws);
  for (size_t i = 0; i < topology.links.size() && !flaws.full(); ++i) {
    checker.CheckLink(topology.links[i], i);
  }
  for (size_t i = 0; i < topology.templates.size() && !flaws.full(); ++i) {
    checker.CheckTemplate(topology.templates[i], i);
  }
}

std::vector<std::string> Warnings(const Topology& topology) {
  std::vector<std::string> warnings;
  for (const Service& service : topology.services) {
    if (!service.url || service.url->tls || IsLoopback(service.url->origin)) continue;
    for (const Header& header : service.headers) {
      if (!header.secret) continue;
      warnings.push_back(Format("the service {} sends the secret {} to {} unencrypted; use https",
                                service.name, *header.secret, ToString(*service.url)));
    }
  }
  WarnOfIdleGuards(topology, warnings);
  return warnings;
}

}  // namespace bulkhead::topologies
