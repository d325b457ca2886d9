#pragma once

// From an HTTP request to an endpoint and its fields.

#include <map>
#include <optional>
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

// Answers a request to the API whose token is good. `scope` is nothing for the administrator's.
Result<void> ServeApi(Site& site, HttpExchange& exchange, const Target& target,
                      const std::optional<TokenScope>& scope);

}  // namespace bulkhead::web
