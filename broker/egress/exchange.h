#pragma once

#include "broker/egress/connection.h"

namespace bulkhead::egress {

// Serves the requests on a connection to the proxy or to a `url` service, and closes it.
Task<void> ServeHttp(ProxyConnection& connection);

}  // namespace bulkhead::egress
