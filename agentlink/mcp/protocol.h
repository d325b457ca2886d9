#pragma once

// MCP's JSON-RPC, in both generations: with the `initialize` handshake, and with a version in each
// request. It keeps no state, so a client may mix them.

#include <string>
#include <string_view>
#include <variant>

#include "agentlink/mcp/tool.h"

namespace bulkhead::mcp {

// Whom a result is for.
struct Addressee {
  std::string id;  // As JSON.
  bool stateless = false;
};

struct Response {
  std::string line;  // Empty for a notification.
};

struct Invocation {
  Addressee addressee;
  const Tool* tool = nullptr;
  cli::Arguments arguments;
  std::optional<Error> problem;  // With the arguments.
};

struct Cancellation {
  std::string id;
};

std::variant<Response, Invocation, Cancellation> Interpret(const Offer& offer,
                                                           std::string_view line);

std::string ResultLine(const Offer& offer, const Addressee& addressee, const Answer& answer);
std::string RefusalLine(std::string_view id, std::string_view why);  // An invalid request.

}  // namespace bulkhead::mcp
