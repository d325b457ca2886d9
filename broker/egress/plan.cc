#include "broker/egress/plan.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "broker/egress/address.h"

namespace bulkhead::egress {
namespace {

using topologies::Endpoint;
using topologies::Service;

// The ports are below the kernel's ephemeral ports, and clear of those that servers commonly take.
constexpr uint16_t kProxyPort = 23128;
constexpr uint16_t kFirstUrlPort = 28100;
constexpr uint16_t kUrlPorts = 4000;
constexpr uint16_t kFirstUnprivilegedPort = 1024;

constexpr std::string_view kNoProxy = "localhost,127.0.0.1,::1";

// FNV-1a, since std::hash may differ between the broker that starts a life and one that adopts it.
uint32_t Hash(std::string_view text) {
  uint32_t hash = 2166136261;
  for (const unsigned char letter : text) hash = (hash ^ letter) * 16777619;
  return hash;
}

bool IsLoopback(const std::string& host) {
  const auto address = Address::Parse(host);
  return address ? Restriction(*address) == "loopback" : IsLocalhost(host);
}

class Planner {
 public:
  // `host_loopback` is set, to the plan's owner, if there is no sandbox.
  Planner(const topologies::Topology& topology, std::string from,
          const std::set<std::string>& linked, std::optional<std::string> host_loopback)
      : host_loopback_(std::move(host_loopback)) {
    plan_.from = std::move(from);
    for (const Service& service : topology.services) {
      (linked.contains(service.name) ? plan_.linked : plan_.unlinked).push_back(service);
    }
    std::ranges::sort(plan_.linked, {}, &Service::name);
  }

  void Reserve(const std::vector<uint16_t>& ports) { taken_.insert(ports.begin(), ports.end()); }

  Result<void> Open(uint16_t port, const ServicePort& service_port) {
    const auto [existing, added] = plan_.service_ports.emplace(port, service_port);
    taken_.insert(port);
    if (added || existing->second == service_port) return {};
    return Fail(Code::kInvalid,
                "{} is linked to both {} and {}, which need port {} of its loopback; move one to "
                "another port",
                plan_.from, existing->second.to, service_port.to, port);
  }

  // Declared ports come first, and the chosen ones avoid them.
  Result<NetworkPlan> Finish() && {
    for (const Service& service : plan_.linked) {
      if (!service.tcp || (host_loopback_ && IsLoopback(service.tcp->host))) continue;
      BH_TRY(Open(service.tcp->port, {ServicePort::Kind::kRelay, service.name, *service.tcp}));
    }
    if (!host_loopback_) {
      OpenLoopbackHosts();
      OpenProxy();
    }
    for (const Service& service : plan_.linked) {
      if (service.url) OpenUrl(service);
      if (service.key_env) plan_.env[*service.key_env] = kPlaceholderKey;
    }
    return std::move(plan_);
  }

 private:
  uint16_t OpenFrom(uint16_t port, ServicePort service_port) {
    while (!taken_.insert(port).second) ++port;
    plan_.service_ports.emplace(port, std::move(service_port));
    return port;
  }

  // NO_PROXY keeps clients from taking these to the proxy, and some never would.
  void OpenLoopbackHosts() {
    for (const Service& service : plan_.linked) {
      for (const Endpoint& entry : service.hosts) {
        const bool bypassed = entry.host == "localhost" || entry.host == "127.0.0.1";
        if (bypassed && entry.port >= kFirstUnprivilegedPort && taken_.insert(entry.port).second) {
          plan_.service_ports.emplace(entry.port,
                                      ServicePort{ServicePort::Kind::kRelay, service.name, entry});
        }
      }
    }
  }

  // An agent that may reach nothing through the proxy has it too, to be told which link it lacks.
  void OpenProxy() {
    const auto has_hosts = [](const Service& service) { return !service.hosts.empty(); };
    const auto is_web = [&](const Service& service) { return has_hosts(service) || service.url; };
    if (std::ranges::none_of(plan_.linked, has_hosts) &&
        std::ranges::none_of(plan_.unlinked, is_web)) {
      return;
    }
    const std::string proxy = Format("http://127.0.0.1:{}", OpenFrom(kProxyPort, ServicePort{}));
    for (const char* name : {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"}) {
      plan_.env[name] = proxy;
    }
    plan_.env["NO_PROXY"] = plan_.env["no_proxy"] = kNoProxy;
    plan_.env["NODE_USE_ENV_PROXY"] = "1";
  }

  void OpenUrl(const Service& service) {
    const uint32_t hash = Hash(host_loopback_.value_or("") + service.name);
    const uint16_t port = OpenFrom(kFirstUrlPort + hash % kUrlPorts,
                                   {ServicePort::Kind::kUrl, service.name, service.url->origin});
    if (service.url_env) {
      plan_.env[*service.url_env] = Format("http://127.0.0.1:{}{}", port, service.url->path);
    }
  }

  std::optional<std::string> host_loopback_;
  std::set<uint16_t> taken_;
  NetworkPlan plan_;
};

}  // namespace

std::vector<uint16_t> NetworkPlan::ports() const {
  std::vector<uint16_t> numbers;
  numbers.reserve(service_ports.size());
  for (const auto& [port, service_port] : service_ports) numbers.push_back(port);
  return numbers;
}

Result<NetworkPlan> PlanFor(const topologies::Topology& topology, const topologies::Agent& agent,
                            std::string_view owner) {
  std::set<std::string> linked;
  for (const topologies::Link& link : topology.links) {
    if (link.from == agent.name) linked.insert(link.to);
  }
  const auto is_local = [&](const std::string& name) {
    const auto found = std::ranges::find(topology.agents, name, &topologies::Agent::name);
    return found != topology.agents.end() && found->sandbox == topologies::SandboxKind::kLocal;
  };
  const bool local = agent.sandbox == topologies::SandboxKind::kLocal;
  Planner planner(topology, agent.name, linked,
                  local ? std::optional<std::string>(owner) : std::nullopt);
  for (const topologies::Link& link : topology.links) {
    if (link.to == agent.name) planner.Reserve(link.ports);
    if (link.from != agent.name || (local && is_local(link.to))) continue;
    for (const uint16_t port : link.ports) {
      BH_TRY(planner.Open(port, {ServicePort::Kind::kAgent, link.to, {.port = port}}));
    }
  }
  return std::move(planner).Finish();
}

Result<NetworkPlan> PlanFor(const topologies::Topology& topology,
                            const topologies::Template& baked) {
  const std::set<std::string> linked(baked.links.begin(), baked.links.end());
  BH_ASSIGN(NetworkPlan plan, Planner(topology, baked.name, linked, std::nullopt).Finish());
  plan.of_template = true;
  return plan;
}

}  // namespace bulkhead::egress
