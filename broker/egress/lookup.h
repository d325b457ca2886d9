#pragma once

#include <future>
#include <string>
#include <vector>

#include "broker/egress/gateway.h"

namespace bulkhead::egress {

struct Lookup {
  Fd finished;  // Reads as ended once `addresses` is ready.
  std::future<Result<std::vector<Address>>> addresses;
};

// Does what blocks before a connection, on a thread of its own: an agent that asks for slow names
// could otherwise hold up the threads that sync the store.
Result<Lookup> BeginLookup(const GatewayOptions& options, const std::string& host, bool tls);

}  // namespace bulkhead::egress
