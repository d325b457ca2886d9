#pragma once

// How an MCP tool is declared: plain data and a function. Its arguments are checked against its
// fields before it runs, on a thread of its own.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/channel/transport.h"
#include "agentlink/mcp/tool_result.h"
#include "base/cli/command.h"

namespace bulkhead::mcp {

// Many clients give up on a call after a minute, so a tool waits for other agents only this long.
inline constexpr std::chrono::seconds kLongestWait{45};
// Whatever else holds up a tool, the client has an answer after this long.
inline constexpr std::chrono::seconds kLongestCall{50};

struct ToolField {
  enum class Type { kText, kTexts, kNumber, kFlag };  // A number is whole, and not negative.

  std::string_view name;
  Type type = Type::kText;
  std::string help;
  bool required = false;
  std::vector<std::string> choices;
};

// What a client is told of a tool, to decide whether to ask its user first.
enum class Effect { kReads, kAdds, kDestroys };

struct ToolRequest {
  cli::Arguments arguments;      // A flag is there only if it is true.
  std::optional<Error> problem;  // What is wrong with the arguments, for the tool to report.
  agentlink::Deadline wait_until;
  agentlink::Deadline answer_by;
  int abandoned = -1;                         // Readable once nobody waits for the answer.
  std::function<void(std::string)> progress;  // Tells the client meanwhile, if it asked for that.
};

struct Answer {
  static Answer Of(const Error& error);

  ToolResult report;
  bool failed = false;
};

struct Tool {
  std::string_view name;
  std::string description;
  Effect effect = Effect::kAdds;
  std::vector<ToolField> fields;
  std::function<Answer(const ToolRequest&)> run;
};

struct ToolSet {
  std::string_view name;
  std::string instructions;
  std::vector<Tool> tools;
};

}  // namespace bulkhead::mcp
