#pragma once

// Where a plan lets a connection go. Nothing here touches the network.

#include <optional>
#include <string>
#include <string_view>

#include "broker/egress/address.h"
#include "broker/egress/plan.h"

namespace bulkhead::egress {

using topologies::Endpoint;

// Reads "host[:port]" into the one spelling that is judged and then resolved. The port is required
// if `default_port` is 0. An error never repeats the input, which may hold a password.
Result<Endpoint> ParseAuthority(std::string_view text, uint16_t default_port);

// "a.org:443" or "[::1]:80", without the port if it is `default_port`.
std::string Authority(const Endpoint& endpoint, uint16_t default_port = 0);

// Null unless the plan is linked to it.
const topologies::Service* FindService(const NetworkPlan& plan, std::string_view name);

struct EgressVerdict {
  std::string to;                     // The service or agent concerned, or else the endpoint.
  std::optional<std::string> denial;  // Says what is missing.
};

// Whether `service_port`, one of the plan's, leads to `endpoint`. Asked before the name is
// resolved, and again for each address. `is_own` says that the address is one of this machine's.
EgressVerdict Judge(const NetworkPlan& plan, const ServicePort& service_port,
                    const Endpoint& endpoint, const std::optional<Address>& address,
                    bool is_own = false);

}  // namespace bulkhead::egress
