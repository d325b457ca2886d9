#pragma once

// The table of what the server offers, made from the declarations in protocol/: each operation that
// has a route, with its fields' types and the function that checks the token and serves it.

#include <string>
#include <string_view>
#include <vector>

#include "frontends/web/handlers.h"
#include "protocol/wire/schema.h"

namespace bulkhead::web {

// Where a request to a route gives a field.
enum class FieldPlace { kPath, kQuery, kBody, kUnlisted };

struct ApiEndpoint : wire::OperationSchema {
  // `field` is one of the request's.
  FieldPlace PlaceOf(const wire::Schema& field) const;

  std::string path;                   // The whole of it: "/v1/sessions/{session}/dead".
  std::vector<std::string> segments;  // The same, cut at its slashes.
  // It has one of these two. An operation that has `call` is served on the WebSocket too.
  Result<void> (*call)(const OperationCall&, PackedFields) = nullptr;
  Result<void> (*serve)(RouteRequest&, PackedFields) = nullptr;
};

// By path, and then by method.
const std::vector<ApiEndpoint>& Endpoints();

// The one that a WebSocket's call names in `op`.
Result<const ApiEndpoint*> FindSocketOperation(std::string_view name);

}  // namespace bulkhead::web
