#pragma once

// How an MCP tool is declared: plain data and a function. Its arguments are checked against its
// fields before it runs, on a thread of its own.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/channel/transport.h"
#include "base/cli/command.h"
#include "protocol/wire/values.h"

namespace bulkhead::mcp {

// The most bytes in a result, and how many of them a tool may fill before the mail is counted.
inline constexpr size_t kResultBudget = 10'000;
inline constexpr size_t kToolBudget = kResultBudget - 1'000;

// A tool's result: one JSON object, so that nothing in a body can pass for the server's own words.
class ToolResult {
 public:
  // Bytes that are not UTF-8 are spelt out.
  ToolResult& Text(std::string_view key, std::string_view text);
  ToolResult& Number(std::string_view key, int64_t number);
  ToolResult& Flag(std::string_view key, bool flag);
  // Lists only the first few.
  ToolResult& Ids(std::string_view key, const std::vector<wire::MessageId>& ids);
  ToolResult& List(std::string_view key, const std::vector<ToolResult>& items);
  ToolResult& Json(std::string_view key, std::string_view json);

  std::string ToJson() const { return '{' + members_ + '}'; }
  size_t size() const { return members_.size() + 2; }
  // What is left of `budget`.
  size_t Room(size_t budget) const { return budget > size() ? budget - size() : 0; }

 private:
  std::string members_;
};

// A list that takes items for as long as they fit, and always takes the first.
class BoundedList {
 public:
  explicit BoundedList(size_t budget = kToolBudget) : room_(budget) {}

  bool Add(ToolResult item);
  const std::vector<ToolResult>& items() const { return items_; }

 private:
  size_t room_;
  std::vector<ToolResult> items_;
};

std::string JsonString(std::string_view text);

// A start of `text`, in whole characters, that takes at most `room` bytes as a JSON string.
std::string_view CutToFit(std::string_view text, size_t room);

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
