#pragma once

// Works out, from an agent's links, the ports and variables through which it reaches services.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::egress {

// What a service's `key_env` is set to.
inline constexpr std::string_view kPlaceholderKey = "bulkhead-placeholder-not-a-key";

// What is behind one port of a sandbox's loopback.
struct ServicePort {
  enum class Kind {
    kProxy,  // Every `hosts` service.
    kUrl,
    kRelay,  // A `tcp` service, or a `hosts` entry that clients do not take to a proxy.
    kAgent,
  };

  Kind kind = Kind::kProxy;
  std::string to;                 // The service or agent. Empty for kProxy.
  topologies::Endpoint endpoint;  // Empty for kProxy, and only a port for kAgent.

  bool speaks_http() const { return kind == Kind::kProxy || kind == Kind::kUrl; }
  bool operator==(const ServicePort&) const = default;
};

// All the network that one agent, or one template's setup, has.
struct NetworkPlan {
  std::string from;  // The agent or template.
  bool of_template = false;
  std::map<uint16_t, ServicePort> service_ports;
  std::map<std::string, std::string> env;  // Holds no secret.
  std::vector<topologies::Service> linked;
  std::vector<topologies::Service> unlinked;  // So that a denial can name the missing link.

  std::vector<uint16_t> ports() const;
};

// The ports and the environment depend only on what the agent is linked to, on the ports that
// others reach it on, and on whether the topology has any `hosts` service. Fails if two links need
// the same port.
//
// An agent with `sandbox: local` shares the host's loopback, so it gets only the ports that it
// cannot do without, and `owner` ("SESSION/INSTANCE") keeps their ports apart from others'.
Result<NetworkPlan> PlanFor(const topologies::Topology& topology, const topologies::Agent& agent,
                            std::string_view owner);
Result<NetworkPlan> PlanFor(const topologies::Topology& topology,
                            const topologies::Template& baked);

}  // namespace bulkhead::egress
