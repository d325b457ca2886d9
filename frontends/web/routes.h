#pragma once

// From an HTTP request to what answers it: the checks that every request passes before a route, a
// page or a preview sees it, and then the endpoint and its fields.

#include <map>
#include <string>
#include <vector>

#include "frontends/web/endpoints.h"

namespace bulkhead::web {

struct RouteMatch {
  const ApiEndpoint* endpoint = nullptr;
  std::string session;               // Empty for a route outside any.
  PackedFields fields;               // The path's other values.
  std::vector<std::string> allowed;  // If there is no endpoint: the methods that the path has.
};

RouteMatch MatchRoute(std::string_view method, const std::vector<std::string>& path);

// Gives each parameter the type of the endpoint's field of that name, and refuses any other.
Result<PackedFields> ReadQuery(const ApiEndpoint& endpoint,
                               const std::map<std::string, std::string>& query);

// Checks a request's Host, Origin and token, and only then has it answered. An error is the
// response, unless one has begun.
Result<void> Receive(Site& site, HttpExchange& exchange);

}  // namespace bulkhead::web
