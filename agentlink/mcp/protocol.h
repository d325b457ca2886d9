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

// Identifies the JSON-RPC request that a result answers.
struct RpcRequestId {
  std::string id;  // As JSON.
  bool stateless = false;
  std::optional<std::string> progress_token;  // As JSON.
};

struct RpcResponse {
  std::string line;  // Empty for a notification.
};

struct ToolInvocation {
  RpcRequestId request_id;
  const Tool* tool = nullptr;
  cli::Arguments arguments;
  std::optional<Error> problem;  // What is wrong with the arguments.
};

struct Cancellation {
  std::string id;
};

// Parses one client's messages. All that it remembers is the protocol revision of the handshake.
class RpcParser {
 public:
  using Parsed = std::variant<RpcResponse, ToolInvocation, Cancellation>;

  explicit RpcParser(const ToolSet& tool_set) : tool_set_(tool_set) {}

  // Splits a line that is a batch, if the revision has batches.
  std::optional<std::vector<std::string_view>> SplitBatch(std::string_view line) const;
  Parsed Parse(std::string_view text);
  // Refuses a message that cannot be read, of which this may be only the start.
  RpcResponse Refuse(std::string_view message, std::string_view why) const;

 private:
  std::string_view NoId() const;

  const ToolSet& tool_set_;
  std::string revision_;
};

std::string ResultLine(const ToolSet& tool_set, const RpcRequestId& request_id,
                       const Answer& answer);
// The request must have a progress token. `count` rises with each line.
std::string ProgressLine(const RpcRequestId& request_id, uint64_t count, std::string_view message);

}  // namespace bulkhead::mcp
