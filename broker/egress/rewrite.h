#pragma once

// What becomes of a request's head on its way out, and of a response's on its way in.

#include <string>
#include <vector>

#include "broker/egress/gateway.h"
#include "broker/egress/http.h"
#include "broker/egress/meter.h"
#include "broker/egress/policy.h"

namespace bulkhead::egress {

struct RequestRoute {
  Endpoint endpoint;  // Yet to be judged.
  bool tls = false;
  bool tunnel = false;     // CONNECT, which has no `head`.
  bool websocket = false;  // The origin may switch protocols.
  std::string head;
  std::vector<std::string> secrets;  // Those in `head`, in each form that an origin may echo.
  MeteredCall call;                  // Empty unless the service has a meter.
};

Result<RequestRoute> RouteThroughProxy(const Head& request);
Result<RequestRoute> RouteToUrl(const Head& request, const topologies::Service& service,
                                const SecretValues& secrets);

// `chunked` and `keep_alive` describe the connection to the agent.
std::string ResponseHead(const Head& response, bool chunked, bool keep_alive);

// A whole response of the broker's own. Clients show either the reason phrase or the body, so both
// hold the message. The status follows from the error unless it is given.
std::string Refusal(const Error& error, bool with_body = true, std::optional<int> status = {});

}  // namespace bulkhead::egress
