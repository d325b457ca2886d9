#pragma once

// MCP's JSON-RPC, in both generations: with the `initialize` handshake, and with a version in each
// request. A client may mix them.

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "agentlink/mcp/tool.h"

namespace bulkhead::mcp {

// Whom a result is for.
struct Addressee {
  std::string id;  // As JSON.
  bool stateless = false;
  std::optional<std::string> progress_token;  // As JSON.
};

struct RpcResponse {
  std::string line;  // Empty for a notification.
};

struct ToolInvocation {
  Addressee addressee;
  const Tool* tool = nullptr;
  cli::Arguments arguments;
  std::optional<Error> problem;  // With the arguments.
};

struct Cancellation {
  std::string id;
};

// Reads one client's messages. All that it remembers is the revision of their handshake.
class Interpreter {
 public:
  using Meaning = std::variant<RpcResponse, ToolInvocation, Cancellation>;

  explicit Interpreter(const ToolSet& offer) : offer_(offer) {}

  // The messages of a line that is a batch, in a revision that has batches.
  std::optional<std::vector<std::string_view>> SplitBatch(std::string_view line) const;
  Meaning Interpret(std::string_view text);
  // Refuses a message that cannot be read, of which this may be only the start.
  RpcResponse Refuse(std::string_view message, std::string_view why) const;

 private:
  std::string_view NoId() const;

  const ToolSet& offer_;
  std::string revision_;
};

std::string ResultLine(const ToolSet& offer, const Addressee& addressee, const Answer& answer);
// For an addressee that has a progress token. `count` rises with each.
std::string ProgressLine(const Addressee& addressee, uint64_t count, std::string_view message);

}  // namespace bulkhead::mcp
