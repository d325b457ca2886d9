#pragma once

// Passes HTTP requests from a sandbox to their origin, and the answers back.

#include "broker/egress/connection.h"

namespace bulkhead::egress {

// Serves the requests on a connection to the proxy or to a `url` service, and closes it.
Awaitable<void> ServeHttp(ProxyConnection& connection);

}  // namespace bulkhead::egress
